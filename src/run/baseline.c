#include "run/baseline.h"

#include "base/io.h"
#include "base/reserve.h"
#include "base/units.h"
#include "run/transfer.h"

#define RESERVE_STEP_BYTES (8 * MIB)

struct intake {
    struct baseline *baseline;
    const struct sandbox *sandbox;
    struct tree_reader reader;
    FILE *kept;
    struct buffer originals;
    uint64_t bytes, bytes_with_room;
};

int baseline_open(struct baseline *baseline, const struct home *home, struct error *err)
{
    baseline->fd = openat(home->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return baseline->fd < 0 ? err_sys(err, "create a file in %s", home->path) : 0;
}

static void forget(struct baseline *baseline)
{
    for (size_t i = 0; i < baseline->count; i++) {
        free((char *)baseline->originals[i].record.path);
        free((char *)baseline->originals[i].record.target);
    }
    free(baseline->originals);
    baseline->originals = NULL;
    baseline->count = 0;
}

void baseline_done(struct baseline *baseline)
{
    forget(baseline);
    close_fd(&baseline->fd);
}

static int make_room(struct intake *intake, const struct tree_record *record, struct error *err)
{
    const uint64_t disk_bytes = intake->sandbox->limits.disk_bytes;

    intake->bytes += record->length;
    if (intake->bytes > disk_bytes)
        return err_set(err, -ENOSPC, "there is no room for %s; raise --disk, which is %s",
                       record->path, format_size(disk_bytes).text);
    if (intake->bytes <= intake->bytes_with_room)
        return 0;
    intake->bytes_with_room = intake->bytes + RESERVE_STEP_BYTES;
    return reserve_check(intake->sandbox->home, record->length, err);
}

static void keep_bytes(void *stream, const void *data, size_t len)
{
    fwrite(data, 1, len, stream);
}

static int take_record(struct intake *intake, const struct tree_record *record, struct error *err)
{
    struct error ignored;

    int r = record->kind == TREE_FILE ? make_room(intake, record, err) : 0;
    if (r < 0)
        return r;
    if (tree_write(intake->kept, record, &ignored) < 0)
        return err_sys(err, "keep them in the state folder");
    if (record->kind == TREE_DIR)
        return 0;

    struct original original = {*record, (uint64_t)ftello(intake->kept)};
    if (!buffer_reserve(&intake->originals, sizeof(original)))
        return err_set(err, -ENOMEM, "out of memory");
    original.record.path = strdup(record->path);
    original.record.target = strdup(record->target);
    buffer_put(&intake->originals, &original, sizeof(original));
    if (!original.record.path || !original.record.target)
        return err_set(err, -ENOMEM, "out of memory");
    return tree_read_contents(&intake->reader, -1, keep_bytes, intake->kept, err);
}

static int take_records(struct intake *intake, struct error *err)
{
    struct tree_record record;

    for (;;) {
        int r = tree_read(&intake->reader, &record, err);
        if (r < 0)
            return r;
        if (record.kind == TREE_END)
            break;
        r = take_record(intake, &record, err);
        if (r < 0)
            return r;
    }
    if (tree_write_end(intake->kept, err) < 0 || ferror(intake->kept))
        return err_sys(err, "keep them in the state folder");
    intake->baseline->size = (uint64_t)ftello(intake->kept);
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct original *)a)->record.path,
                  ((const struct original *)b)->record.path);
}

/* Closes `from`, so that the deputy stops if we have. */
static int keep_stream(struct baseline *baseline, const struct sandbox *sandbox, int *from,
                       struct error *err)
{
    char buffers[2][TREE_BUFFER_BYTES];
    AUTO_CLOSE int to = fcntl(baseline->fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FCLOSE FILE *stream = transfer_open_stream(from, "r", buffers[0]);
    AUTO_FCLOSE FILE *kept = transfer_open_stream(&to, "w", buffers[1]);
    struct intake intake = {baseline, sandbox, .reader.stream = stream, .kept = kept};

    close_fd(from);
    if (!stream || !kept || ftruncate(baseline->fd, 0) < 0 || fseeko(kept, 0, SEEK_SET) < 0)
        return err_sys(err, "open a stream");
    int r = take_records(&intake, err);
    baseline->originals = (void *)intake.originals.data;
    baseline->count = intake.originals.len / sizeof(struct original);
    if (r == 0 && baseline->count > 0)
        qsort(baseline->originals, baseline->count, sizeof(struct original), by_path);
    return r;
}

static int read_inputs(struct baseline *baseline, const struct deputy *deputy,
                       const struct sandbox *sandbox, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    struct error theirs;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return err_sys(err, "create a pipe");
    int r = deputy_order(deputy, DEPUTY_INPUTS, ends[1], err);
    if (r < 0)
        return r;
    close_fd(&ends[1]);
    r = keep_stream(baseline, sandbox, &ends[0], err);
    int labels = deputy_await(deputy, &theirs);
    if (labels < 0 && (r == 0 || r == -EPIPE)) {
        *err = theirs;
        r = labels;
    }
    if (r < 0) {
        forget(baseline);
        return r;
    }
    baseline->labels = (unsigned)labels;
    baseline->is_read = true;
    return 0;
}

static int replay(void *context, FILE *stream, struct error *err)
{
    const struct baseline *baseline = context;

    if (copy_part(fileno(stream), baseline->fd, 0, baseline->size) < 0)
        return err_sys(err, "send them");
    return 0;
}

int baseline_provide(struct baseline *baseline, const struct deputy *deputy,
                     struct sandbox *sandbox, struct error *err)
{
    pthread_mutex_lock(&baseline->lock);
    int r = baseline->is_read ? 0 : read_inputs(baseline, deputy, sandbox, err);
    pthread_mutex_unlock(&baseline->lock);
    if (r == 0) {
        sandbox->labels |= baseline->labels;
        r = transfer_put(sandbox, 0, replay, baseline, err);
    }
    return r < 0 ? err_wrap(err, r, "copy the inputs") : 0;
}

const struct original *baseline_find(const struct baseline *baseline, const char *path)
{
    const struct original key = {.record.path = path};

    if (baseline->count == 0)
        return NULL;
    return bsearch(&key, baseline->originals, baseline->count, sizeof(key), by_path);
}
