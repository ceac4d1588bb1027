#include "mcp/results_patch.h"

#include "base/io.h"
#include "client/log_entries.h"

#define PIECE_MAX_FILES 200
#define PIECE_MAX_BYTES (2 * MIB)

struct member {
    char *path;
    uint64_t number; /* of its change; 0 for a removal */
};

struct piece {
    uint64_t number; /* of git's answer, in the store */
    struct member members[PIECE_MAX_FILES];
    size_t count;
    uint64_t bytes;
};

/* Every sandbox's patch is made in the same place. */
static pthread_mutex_t workplace = PTHREAD_MUTEX_INITIALIZER;

static struct piece *pieces_of(const struct results_patch *patch, size_t *ret_count)
{
    *ret_count = patch->pieces.len / sizeof(struct piece);
    return (struct piece *)(void *)patch->pieces.data;
}

static void piece_done(const struct results_patch *patch, struct piece *piece)
{
    results_store_remove(patch->store, piece->number);
    while (piece->count > 0)
        free(piece->members[--piece->count].path);
}

static int send_order(struct results_patch *patch, enum patch_action action, struct error *err)
{
    patch->order.action = action;
    patch->order.labels = patch->store->labels;
    return patch_files_ask(patch->store->run->deputy, &patch->order, err);
}

int results_patch_begin(struct results_patch *patch, struct results_store *store,
                        const char *sandbox, struct error *err)
{
    *patch = (struct results_patch){.store = store};
    digest_init(&patch->digest);
    snprintf(patch->order.sandbox, sizeof(patch->order.sandbox), "%s", sandbox);
    return send_order(patch, PATCH_BEGIN, err);
}

void results_patch_done(struct results_patch *patch)
{
    size_t count = 0;
    struct piece *pieces = pieces_of(patch, &count);

    for (size_t i = 0; i < count; i++)
        piece_done(patch, &pieces[i]);
    buffer_done(&patch->pieces);
}

static bool belongs(const struct results_store *store, const struct change *change)
{
    return !artifacts_notice(change->kind) && !change->is_ignored &&
           patch_path_within(store->run->patch, change->path);
}

static uint64_t weight_of(const struct results_store *store, const struct change *change)
{
    const struct original *original = baseline_find(store->run->baseline, change->path);

    return (original ? original->record.length : 0) +
           (change->kind == TREE_FILE ? change->length : 0);
}

static bool still_holds(const struct results_store *store, const struct piece *piece)
{
    for (size_t i = 0; i < piece->count; i++) {
        const struct change *change = results_store_find(store, piece->members[i].path);
        if (!change || change->number != piece->members[i].number || !belongs(store, change))
            return false;
    }
    return true;
}

static void mark(const struct results_store *store, const struct piece *piece, bool *is_covered,
                 bool value)
{
    for (size_t i = 0; i < piece->count; i++)
        is_covered[results_store_find(store, piece->members[i].path) - store->changes] = value;
}

/* Drops the pieces that no longer hold, and marks the changes that the others cover. */
static void sift(struct results_patch *patch, bool *is_covered)
{
    size_t count = 0, kept = 0;
    struct piece *pieces = pieces_of(patch, &count);

    for (size_t i = 0; i < count; i++) {
        if (still_holds(patch->store, &pieces[i])) {
            mark(patch->store, &pieces[i], is_covered, true);
            memmove(&pieces[kept++], &pieces[i], sizeof(*pieces));
        } else {
            piece_done(patch, &pieces[i]);
            patch->is_behind = true;
        }
    }
    patch->pieces.len = kept * sizeof(*pieces);
}

/* So that new changes join the last piece, if that has room. */
static void reopen_last(struct results_patch *patch, bool *is_covered)
{
    size_t count = 0;
    struct piece *pieces = pieces_of(patch, &count);

    if (count == 0)
        return;
    struct piece *last = &pieces[count - 1];
    if (last->count == PIECE_MAX_FILES || last->bytes >= PIECE_MAX_BYTES)
        return;
    mark(patch->store, last, is_covered, false);
    piece_done(patch, last);
    patch->pieces.len -= sizeof(*last);
}

static int lay_out_original(const struct run *run, const char *path, struct error *err)
{
    const struct original *original = baseline_find(run->baseline, path);
    AUTO_CLOSE int fd = -1;

    if (!original)
        return 0;
    const struct tree_record *record = &original->record;
    int r = patch_place(run->patch, PATCH_OLD, record, &fd, err);
    if (r == 0 && fd >= 0 && copy_part(fd, run->baseline->fd, original->offset, record->length) < 0)
        return err_sys(err, "copy %s", path);
    return r;
}

static int lay_out(const struct results_store *store, const struct change *change,
                   struct error *err)
{
    const struct tree_record record = {change->kind, change->mode, .path = change->path,
                                       .target = change->target};
    AUTO_CLOSE int fd = -1;

    int r = lay_out_original(store->run, change->path, err);
    if (r < 0 || change->kind == TREE_REMOVED)
        return r;
    r = patch_place(store->run->patch, PATCH_NEW, &record, &fd, err);
    if (r == 0 && fd >= 0 && results_store_copy(store, change, fd) < 0)
        return err_sys(err, "copy %s", change->path);
    return r;
}

static int copy_whole(int to, int from)
{
    struct stat info;

    if (to < 0 || from < 0 || fstat(from, &info) < 0)
        return -1;
    return copy_part(to, from, 0, (uint64_t)info.st_size);
}

static int compare(struct results_store *store, struct piece *piece, struct error *err)
{
    const struct run *run = store->run;

    int r = patch_clear(run->patch, err);
    for (size_t i = 0; r == 0 && i < piece->count; i++)
        r = lay_out(store, results_store_find(store, piece->members[i].path), err);
    if (r < 0)
        return r;
    r = deputy_ask(run->deputy, DEPUTY_DIFF, -1, err);
    if (r < 0)
        return r;
    piece->number = results_store_next_number(store);
    AUTO_CLOSE int fd = results_store_file(store, piece->number, O_WRONLY | O_CREAT | O_EXCL);
    return copy_whole(fd, run->patch->made_fd) < 0 ? err_sys(err, "keep what git made") : 0;
}

/* Takes the changes that are not covered, from `*next` on, until it is full. One that would fill it
 * gets a piece to itself, so that no small edit has it compared again. */
static int fill(const struct results_store *store, struct piece *piece, const bool *is_covered,
                size_t *next, struct error *err)
{
    for (; *next < store->count; ++*next) {
        const struct change *change = &store->changes[*next];
        if (is_covered[*next] || !belongs(store, change))
            continue;
        uint64_t weight = weight_of(store, change);
        if (piece->count == PIECE_MAX_FILES || piece->bytes >= PIECE_MAX_BYTES ||
            (piece->count > 0 && weight >= PIECE_MAX_BYTES))
            break;
        char *path = strdup(change->path);
        if (!path)
            return err_set(err, -ENOMEM, "out of memory");
        piece->members[piece->count++] = (struct member){path, change->number};
        piece->bytes += weight;
    }
    return 0;
}

static int add_pieces(struct results_patch *patch, const bool *is_covered, struct error *err)
{
    struct results_store *store = patch->store;

    for (size_t next = 0; next < store->count;) {
        struct piece piece = {0};

        if (!buffer_reserve(&patch->pieces, sizeof(piece)))
            return err_set(err, -ENOMEM, "out of memory");
        int r = fill(store, &piece, is_covered, &next, err);
        if (r == 0 && piece.count > 0) {
            pthread_mutex_lock(&workplace);
            r = compare(store, &piece, err);
            pthread_mutex_unlock(&workplace);
        }
        if (r < 0 || piece.count == 0) {
            piece_done(patch, &piece);
            return r;
        }
        buffer_put(&patch->pieces, &piece, sizeof(piece));
    }
    return 0;
}

static int publish(struct results_patch *patch, struct error *err)
{
    const struct patch *place = patch->store->run->patch;
    size_t count = 0;
    const struct piece *pieces = pieces_of(patch, &count);
    struct digest digest;

    int r = patch_clear(place, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++) {
        AUTO_CLOSE int fd = results_store_file(patch->store, pieces[i].number, O_RDONLY);
        if (copy_whole(place->made_fd, fd) < 0)
            return err_sys(err, "put it together");
    }
    r = send_order(patch, PATCH_REPLACE, err);
    if (r < 0)
        return r;
    digest_init(&digest);
    if (lseek(place->made_fd, 0, SEEK_SET) < 0 || digest_add_rest(&digest, place->made_fd) < 0)
        return err_sys(err, "read it");
    patch->digest = digest;
    patch->labels = patch->order.labels;
    patch->is_behind = patch->is_outdated = false;
    return 0;
}

int results_patch_update(struct results_patch *patch, struct error *err)
{
    const struct results_store *store = patch->store;
    AUTO_FREE bool *is_covered = calloc(store->count + 1, sizeof(*is_covered));
    bool has_news = false;

    if (!is_covered)
        return err_set(err, -ENOMEM, "out of memory");
    sift(patch, is_covered);
    for (size_t i = 0; i < store->count; i++)
        has_news |= !is_covered[i] && belongs(store, &store->changes[i]);
    if (has_news) {
        patch->is_behind = true;
        reopen_last(patch, is_covered);
        int r = add_pieces(patch, is_covered, err);
        if (r < 0)
            return r;
    }
    if (!patch->is_behind)
        return 0;
    pthread_mutex_lock(&workplace);
    int r = publish(patch, err);
    pthread_mutex_unlock(&workplace);
    return r;
}

void results_patch_outdate(struct results_patch *patch)
{
    struct error ignored;

    patch->is_behind = true;
    if (!patch->is_outdated)
        patch->is_outdated = send_order(patch, PATCH_OUTDATE, &ignored) == 0;
}

int results_patch_log(const struct results_patch *patch, struct mcp_log *log, struct error *err)
{
    struct digest digest = patch->digest;
    json_t *fields = log_entry_bytes(&digest);

    json_object_set_new(fields, "labels", labels_to_json(patch->labels));
    return mcp_log_add(log, "patch", patch->labels, fields, err);
}
