#include "mcp/results_store.h"

#include "base/io.h"
#include "base/reserve.h"
#include "base/walk.h"
#include "policy/holdback.h"
#include "run/transfer.h"

#include <inttypes.h>

#define NUMBER_BYTES 24
#define RESERVE_FROM_BYTES MIB

struct update {
    struct results_store *store;
    const struct sandbox *sandbox;
    struct tree_reader reader;
    struct buffer changes; /* of struct change */
    uint64_t bytes_left;
    bool is_as_before;
};

int results_store_open(struct results_store *store, const struct run *run, struct error *err)
{
    *store = (struct results_store){.run = run, .fd = -1};
    store->has_differed = calloc(run->baseline->count + 1, sizeof(bool));
    if (store->has_differed && random_hex(store->name, sizeof(store->name)) == 0 &&
        mkdirat(run->store_fd, store->name, 0700) == 0)
        store->fd = open_dir_at(run->store_fd, store->name);
    return store->fd < 0 ? err_sys(err, "create a folder for the work in the state folder") : 0;
}

static void free_changes(struct change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(changes[i].path);
        free(changes[i].target);
    }
    free(changes);
}

void results_store_done(struct results_store *store)
{
    struct error ignored;

    if (store->fd >= 0)
        remove_tree(store->run->store_fd, store->name, &ignored);
    close_fd(&store->fd);
    free_changes(store->changes, store->count);
    free(store->has_differed);
    *store = (struct results_store){.fd = -1};
}

int results_store_file(const struct results_store *store, uint64_t number, int flags)
{
    char name[NUMBER_BYTES];

    snprintf(name, sizeof(name), "%" PRIu64, number);
    return openat(store->fd, name, flags | O_CLOEXEC, 0600);
}

void results_store_remove(const struct results_store *store, uint64_t number)
{
    char name[NUMBER_BYTES];

    snprintf(name, sizeof(name), "%" PRIu64, number);
    if (number > 0)
        unlinkat(store->fd, name, 0);
}

int results_store_copy(const struct results_store *store, const struct change *change, int to)
{
    AUTO_CLOSE int from = results_store_file(store, change->number, O_RDONLY);

    return from < 0 ? -1 : copy_part(to, from, 0, change->length);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct change *)a)->path, ((const struct change *)b)->path);
}

static const struct change *find_among(const struct change *changes, size_t count, const char *path)
{
    const struct change key = {.path = (char *)path};

    return count > 0 ? bsearch(&key, changes, count, sizeof(key), by_path) : NULL;
}

const struct change *results_store_find(const struct results_store *store, const char *path)
{
    return find_among(store->changes, store->count, path);
}

static bool has_same_bytes(int fd, int other_fd, uint64_t other_offset, uint64_t length)
{
    uint8_t ours[32 * KIB], theirs[sizeof(ours)];

    for (uint64_t at = 0; at < length; at += sizeof(ours)) {
        size_t len = MIN(length - at, sizeof(ours));
        if (read_exactly_at(fd, ours, len, at) < 0 ||
            read_exactly_at(other_fd, theirs, len, other_offset + at) < 0 ||
            memcmp(ours, theirs, len) != 0)
            return false;
    }
    return true;
}

static bool is_as_given(const struct baseline *baseline, const struct change *change, int fd)
{
    const struct original *original = baseline_find(baseline, change->path);

    return original && original->record.kind == TREE_FILE &&
           original->record.length == change->length &&
           !((original->record.mode ^ change->mode) & S_IXUSR) &&
           has_same_bytes(fd, baseline->fd, original->offset, change->length);
}

/* Returns whether it is a change at all. */
static int take_contents(struct update *update, struct change *change, struct error *err)
{
    struct results_store *store = update->store;
    const struct change *earlier = results_store_find(store, change->path);
    struct digest digest;

    int r = change->length < RESERVE_FROM_BYTES
                ? 0
                : reserve_check(update->sandbox->home, change->length, err);
    if (r < 0)
        return r;
    change->number = results_store_next_number(store);
    AUTO_CLOSE int fd = results_store_file(store, change->number, O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0)
        return err_sys(err, "create a file in the state folder");
    digest_init(&digest);
    r = tree_read_contents(&update->reader, fd, digest_tap, &digest, err);
    change->sha256 = digest_finish(&digest);
    if (r < 0 || is_as_given(store->run->baseline, change, fd)) {
        results_store_remove(store, change->number);
        return r;
    }
    if (earlier && earlier->kind == TREE_FILE && !((earlier->mode ^ change->mode) & S_IXUSR) &&
        str_equal(earlier->sha256.text, change->sha256.text)) {
        results_store_remove(store, change->number);
        change->number = earlier->number;
    }
    return 1;
}

/* Returns whether it is a change at all. */
static int take_link(struct results_store *store, const char *target, struct change *change,
                     struct error *err)
{
    const struct run *run = store->run;
    const struct original *original = baseline_find(run->baseline, change->path);
    const struct change *earlier = results_store_find(store, change->path);

    if (original && original->record.kind == TREE_LINK &&
        str_equal(original->record.target, target))
        return 0;
    if (!run->patch || change->is_ignored || !patch_takes_link(run->patch, change->path, target)) {
        change->kind = TREE_NOT_REGULAR;
        return 1;
    }
    bool is_same = earlier && earlier->target && str_equal(earlier->target, target);
    change->number = is_same ? earlier->number : results_store_next_number(store);
    change->target = strdup(target);
    return change->target ? 1 : err_set(err, -ENOMEM, "out of memory");
}

/* Returns whether the record stands for a change. */
static int take_change(struct update *update, const struct tree_record *record,
                       struct change *change, struct error *err)
{
    const struct results_store *store = update->store;

    if (record->kind == TREE_KEPT) {
        const struct change *earlier = results_store_find(store, record->path);
        if (!earlier || earlier->kind != TREE_FILE)
            return 0;
        *change = *earlier;
        change->is_ignored = record->flags & TREE_IS_IGNORED;
        update->bytes_left -= MIN(MIN(change->length, record->length), update->bytes_left);
        return 1;
    }
    if (artifacts_notice(record->kind))
        return 1;
    if (record->kind == TREE_LINK)
        return take_link(update->store, record->target, change, err);
    if (record->kind != TREE_FILE && record->kind != TREE_REMOVED)
        return err_set(err, -EPROTO, "the guest sent a record that is out of place");
    if (holdback_prefix(record->path) > 0) {
        change->kind = TREE_HELD_BACK;
        return 1;
    }
    if (record->kind == TREE_REMOVED)
        return baseline_find(store->run->baseline, record->path) != NULL;
    if (record->length > update->bytes_left)
        return err_set(err, -EPROTO, "the guest sent more bytes than it may");
    update->bytes_left -= record->length;
    return take_contents(update, change, err);
}

static int take_record(struct update *update, const struct tree_record *record, struct error *err)
{
    AUTO_FREE char *path = strdup(record->path);
    struct change change = {
        .path = path,
        .kind = record->kind,
        .length = record->length,
        .mtime_ns = record->mtime_ns,
        .mode = record->mode,
        .is_ignored = record->flags & TREE_IS_IGNORED,
    };

    if (!path || !buffer_reserve(&update->changes, sizeof(change)))
        return err_set(err, -ENOMEM, "out of memory");
    int r = take_change(update, record, &change, err);
    if (r <= 0)
        return r < 0 ? err_wrap(err, r, "%s", path) : 0;
    change.path = path;
    buffer_put(&update->changes, &change, sizeof(change));
    path = NULL; /* the list's now */
    return 0;
}

static int take_records(void *context, FILE *stream, struct error *err)
{
    struct update *update = context;
    const struct run *run = update->store->run;
    const uint64_t most = run->max_artifacts + run->baseline->count;
    struct tree_record record;

    update->reader.stream = stream;
    for (uint64_t count = 0;; count++) {
        int r = tree_read(&update->reader, &record, err);
        if (r < 0 || record.kind == TREE_END)
            return r;
        if (record.kind == TREE_AS_BEFORE && count == 0) {
            update->is_as_before = true;
            continue;
        }
        /* The notice that there are too many is the one entry past the count. */
        if (update->is_as_before || count >= most + (record.kind == TREE_TOO_MANY))
            return err_set(err, -EPROTO, "the guest sent more files than it may");
        r = take_record(update, &record, err);
        if (r < 0)
            return r;
    }
}

static int check_changes(struct change *changes, size_t count, uint64_t most_bytes,
                         struct error *err)
{
    uint64_t bytes = 0;

    if (count > 0)
        qsort(changes, count, sizeof(*changes), by_path);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && str_equal(changes[i - 1].path, changes[i].path))
            return err_set(err, -EPROTO, "the guest sent %s twice", changes[i].path);
        bytes += changes[i].kind == TREE_FILE ? changes[i].length : 0;
        /* What is kept of a file that is being rewritten may be larger than that is now. */
        if (bytes > 2 * most_bytes)
            return err_set(err, -EPROTO, "the guest sent more bytes than it may");
    }
    return 0;
}

/* Frees a list, and removes those of its files that the store's own list does not have. */
static void discard(const struct results_store *store, struct change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct change *kept = results_store_find(store, changes[i].path);
        if (!kept || kept->number != changes[i].number)
            results_store_remove(store, changes[i].number);
    }
    free_changes(changes, count);
}

static void adopt(struct results_store *store, struct change *changes, size_t count)
{
    const struct baseline *baseline = store->run->baseline;
    struct change *earlier = store->changes;
    size_t earlier_count = store->count;

    store->changes = changes;
    store->count = count;
    discard(store, earlier, earlier_count);
    for (size_t i = 0; i < count; i++) {
        const struct original *original = baseline_find(baseline, changes[i].path);
        if (original)
            store->has_differed[original - baseline->originals] = true;
    }
}

int results_store_update(struct results_store *store, struct sandbox *sandbox, uint32_t flags,
                         struct error *err)
{
    const struct run *run = store->run;
    const struct get_request request = {
        .max_files = run->max_artifacts,
        .max_bytes = sandbox->limits.disk_bytes,
        .flags = flags | GET_CHANGES | GET_FOLLOW | (run->out_fd >= 0 ? GET_BEYOND_PATCH : 0),
        .project = run->patch ? run->patch->root->name : "",
    };
    struct update update = {store, sandbox, .bytes_left = request.max_bytes};

    int r = transfer_get(sandbox, &request, take_records, &update, err);
    struct change *changes = (void *)update.changes.data;
    size_t count = update.changes.len / sizeof(*changes);
    if (r == 0)
        r = check_changes(changes, count, request.max_bytes, err);
    if (r < 0 || update.is_as_before) {
        discard(store, changes, count);
        return r;
    }
    /* They came with the call's result, and so cover all that the files can hold. */
    store->labels |= sandbox->labels;
    adopt(store, changes, count);
    return 1;
}

static int write_change(const struct results_store *store, const struct change *change,
                        FILE *stream, struct error *err)
{
    const struct tree_record record = {change->kind,     change->mode, change->length,
                                       change->mtime_ns, change->path, change->target ?: "",
                                       TREE_IS_WORK};

    if (change->kind != TREE_FILE)
        return tree_write(stream, &record, err);
    AUTO_CLOSE int fd = results_store_file(store, change->number, O_RDONLY);
    return tree_write_contents(stream, &record, fd, NULL, NULL, err);
}

/* A file that has given way to a folder comes before all in that folder. */
static int write_work(void *context, FILE *stream, struct error *err)
{
    const struct results_store *store = context;

    for (size_t i = 0; i < store->count; i++) {
        const struct change *change = &store->changes[i];
        if (artifacts_notice(change->kind))
            continue;
        int r = write_change(store, change, stream, err);
        if (r < 0)
            return r;
    }
    return tree_write_end(stream, err);
}

int results_store_put_back(const struct results_store *store, struct sandbox *sandbox,
                           struct error *err)
{
    sandbox->labels |= store->labels;
    int r = transfer_put(sandbox, 0, write_work, (void *)store, err);
    return r < 0 ? err_wrap(err, r, "put the saved work back") : 0;
}

static int write_notes(void *context, FILE *stream, struct error *err)
{
    const struct results_store *store = context;
    const struct baseline *baseline = store->run->baseline;

    for (size_t i = 0; i < baseline->count; i++) {
        struct tree_record record = baseline->originals[i].record;
        record.kind = TREE_NOTED;
        record.flags |= store->has_differed[i] ? TREE_IS_WORK : 0;
        int r = tree_write(stream, &record, err);
        if (r < 0)
            return r;
    }
    return tree_write_end(stream, err);
}

int results_store_remind(const struct results_store *store, struct sandbox *sandbox,
                         struct error *err)
{
    return transfer_put(sandbox, 0, write_notes, (void *)store, err);
}
