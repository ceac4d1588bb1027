#include "mcp/results_out.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "client/command_entries.h"
#include "client/draft.h"
#include "client/session_link.h"
#include "policy/holdback.h"

#include <inttypes.h>

void results_out_init(struct results_out *out, struct results_store *store, struct mcp_log *log,
                      const char *sandbox)
{
    *out = (struct results_out){.store = store, .log = log, .folders = json_object()};
    if (*sandbox)
        snprintf(out->prefix, sizeof(out->prefix), "@%s/", sandbox);
}

void results_out_done(struct results_out *out)
{
    for (size_t i = 0; i < out->count; i++)
        free(out->deliveries[i].path);
    free(out->deliveries);
    json_decref(out->folders);
    *out = (struct results_out){0};
}

/* Returns whether there was a folder above it. */
static bool cut_last_part(char *path)
{
    char *slash = strrchr(path, '/');

    if (slash)
        *slash = '\0';
    return slash != NULL;
}

/* As artifacts_open_place(), and notes the folders that it makes. */
static int open_place(struct results_out *out, const char *path, struct artifact_place *place,
                      struct error *err)
{
    const struct run *run = out->store->run;
    const uint64_t allowed = run->max_artifacts + (*out->prefix != '\0');
    const uint64_t before = allowed - MIN(json_object_size(out->folders), allowed);
    uint64_t left = before;
    char folder[PATH_MAX];

    int r = artifacts_open_place(place, run->out_fd, path, &left, err);
    path_format(folder, "%s", path);
    for (; place->dir_fd >= 0 && left < before && cut_last_part(folder); left++)
        json_object_set_new_nocheck(out->folders, folder, json_true());
    return r;
}

static void remove_empty_folders(struct results_out *out, char *path)
{
    while (cut_last_part(path) && json_object_get(out->folders, path)) {
        AUTO(artifact_place_done) struct artifact_place place = {.dir_fd = -1};
        struct error ignored;

        artifacts_open_place(&place, out->store->run->out_fd, path, &(uint64_t){0}, &ignored);
        if (place.dir_fd < 0 || unlinkat(place.dir_fd, place.name, AT_REMOVEDIR) < 0)
            return;
        json_object_del(out->folders, path);
    }
}

/* Keeps a copy of what has the name, if anything does. */
static int keep_displaced(struct results_out *out, struct delivery *delivery,
                          const struct artifact_place *place, struct error *err)
{
    AUTO_CLOSE int from = openat(place->dir_fd, place->name, TREE_OPEN_FLAGS | O_NOFOLLOW);
    struct displaced *displaced = &delivery->displaced;

    if (from < 0 && errno != ENOENT)
        return err_sys(err, "read the file that is there");
    results_store_remove(out->store, displaced->number);
    displaced->number = 0;
    if (from < 0)
        return 0;
    uint64_t number = results_store_next_number(out->store);
    AUTO_CLOSE int to = results_store_file(out->store, number, O_WRONLY | O_CREAT | O_EXCL);
    if (to < 0 || fstat(from, &displaced->info) < 0 ||
        copy_part(to, from, 0, (uint64_t)displaced->info.st_size) < 0) {
        int r = err_sys(err, "keep a copy of the file that is there");
        results_store_remove(out->store, number);
        return r;
    }
    displaced->number = number;
    displaced->labels = labels_xattr_read(from);
    return 0;
}

static int restore_displaced(const struct results_out *out, const struct displaced *displaced,
                             const struct artifact_place *place, struct error *err)
{
    const struct timespec times[] = {displaced->info.st_atim, displaced->info.st_mtim};
    AUTO_CLOSE int from = results_store_file(out->store, displaced->number, O_RDONLY);
    AUTO_DRAFT(draft);

    int r = draft_open(&draft, place->dir_fd, err);
    if (r < 0)
        return r;
    r = labels_xattr_write(draft.fd, displaced->labels, err);
    if (r < 0)
        return r;
    if (from < 0 || copy_part(draft.fd, from, 0, (uint64_t)displaced->info.st_size) < 0)
        return err_sys(err, "put back the file that was there");
    fchmod(draft.fd, displaced->info.st_mode & ACCESSPERMS);
    futimens(draft.fd, times);
    return draft_publish(&draft, place->name, err);
}

static int withdraw(struct results_out *out, struct delivery *delivery, struct error *err)
{
    AUTO(artifact_place_done) struct artifact_place place = {.dir_fd = -1};
    char path[PATH_MAX];

    if (delivery->number == 0 || path_format(path, "%s%s", out->prefix, delivery->path) < 0)
        return 0;
    int r = artifacts_open_place(&place, out->store->run->out_fd, path, &(uint64_t){0}, err);
    if (r < 0)
        return r;
    if (!place.withheld && draft_is_still(place.dir_fd, place.name, &delivery->written)) {
        if (delivery->displaced.number > 0)
            r = restore_displaced(out, &delivery->displaced, &place, err);
        else if (unlinkat(place.dir_fd, place.name, 0) < 0)
            r = err_sys(err, "remove it");
    }
    if (r < 0)
        return r;
    results_store_remove(out->store, delivery->displaced.number);
    remove_empty_folders(out, path);
    return 0;
}

static int log_file(const struct results_out *out, const char *name, uint64_t size,
                    const struct digest_hex *sha256, unsigned labels, struct error *err)
{
    char path[PATH_MAX];

    path_format(path, "%s%s", out->prefix, name);
    return mcp_log_add(out->log, "artifact", labels,
                       command_entry_file(path, size, sha256, labels, out->log->masks), err);
}

static int deliver(struct results_out *out, struct delivery *delivery, const struct change *change,
                   struct error *err)
{
    AUTO(artifact_place_done) struct artifact_place place = {.dir_fd = -1};
    char path[PATH_MAX];
    struct stat written;

    if (path_format(path, "%s%s", out->prefix, change->path) < 0) {
        delivery->withheld = artifacts_notice(TREE_TOO_DEEP);
        return 0;
    }
    int r = open_place(out, path, &place, err);
    delivery->withheld = place.withheld;
    if (r < 0 || place.withheld)
        return r;
    AUTO_DRAFT(draft);
    r = draft_open(&draft, place.dir_fd, err);
    if (r < 0)
        return r;
    r = labels_xattr_write(draft.fd, out->store->labels, err);
    if (r < 0)
        return r;
    if (results_store_copy(out->store, change, draft.fd) < 0 || fstat(draft.fd, &written) < 0)
        return err_sys(err, "write");
    if (!draft_is_still(place.dir_fd, place.name, &delivery->written))
        r = keep_displaced(out, delivery, &place, err);
    if (r < 0)
        return r;
    r = draft_publish(&draft, place.name, err);
    if (r < 0)
        return r;
    delivery->number = change->number;
    delivery->written = written;
    delivery->sha256 = change->sha256;
    delivery->labels = out->store->labels;
    if (mcp_log_is_in_task(out->log))
        return 0;
    return log_file(out, change->path, change->length, &change->sha256, delivery->labels, err);
}

struct first_failure {
    int code;
    struct error *err;
    struct error latest;
};

static void note_result(struct first_failure *first, int code, const char *path)
{
    if (code < 0 && first->code == 0)
        first->code = err_set(first->err, code, "%.400s: %.600s", path, first->latest.text);
}

/* One that cannot be taken away stays in the list, to be tried again. */
static void withdraw_gone(struct results_out *out, struct first_failure *first)
{
    size_t kept = 0;

    for (size_t i = 0; i < out->count; i++) {
        struct delivery *delivery = &out->deliveries[i];
        const struct change *change = results_store_find(out->store, delivery->path);
        bool is_gone = !change || change->kind != TREE_FILE;
        int r = is_gone ? withdraw(out, delivery, &first->latest) : 0;

        note_result(first, r, delivery->path);
        if (is_gone && r == 0)
            free(delivery->path);
        else
            memmove(&out->deliveries[kept++], delivery, sizeof(*delivery));
    }
    out->count = kept;
}

/* Gives each file of the store's a place in the list. */
static int merge_new(struct results_out *out, struct error *err)
{
    const struct results_store *store = out->store;
    struct delivery *merged = calloc(out->count + store->count + 1, sizeof(*merged));
    size_t count = 0, taken = 0;
    bool is_short = false;

    if (!merged)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < store->count; i++) {
        const char *path = store->changes[i].path;
        while (taken < out->count && strcmp(out->deliveries[taken].path, path) <= 0)
            merged[count++] = out->deliveries[taken++];
        if (store->changes[i].kind != TREE_FILE ||
            (count > 0 && str_equal(merged[count - 1].path, path)))
            continue;
        merged[count].path = strdup(path);
        is_short |= !merged[count].path;
        count += merged[count].path != NULL;
    }
    while (taken < out->count)
        merged[count++] = out->deliveries[taken++];
    free(out->deliveries);
    out->deliveries = merged;
    out->count = count;
    return is_short ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int results_out_update(struct results_out *out, struct error *err)
{
    struct first_failure first = {.err = err};

    withdraw_gone(out, &first);
    int r = merge_new(out, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < out->count; i++) {
        struct delivery *delivery = &out->deliveries[i];
        const struct change *change = results_store_find(out->store, delivery->path);
        if (!change || change->kind != TREE_FILE || change->number == delivery->number)
            continue;
        r = deliver(out, delivery, change, &first.latest);
        note_result(&first, r, delivery->path);
    }
    return first.code;
}

int results_out_log(const struct results_out *out, struct error *err)
{
    for (size_t i = 0; i < out->count; i++) {
        const struct delivery *delivery = &out->deliveries[i];
        if (delivery->number == 0)
            continue;
        int r = log_file(out, delivery->path, (uint64_t)delivery->written.st_size,
                         &delivery->sha256, delivery->labels, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int receive(struct http_link *link, int fd, uint64_t most_bytes, struct digest *digest,
                   struct error *err)
{
    struct cursor part;
    int r;

    digest_init(digest);
    while ((r = http_link_read(link, &part)) > 0) {
        digest_add(digest, part.data, part.len);
        if (digest->size > most_bytes)
            return err_set(err, -EFBIG, "the file is larger than the sandbox's disk of %s",
                           format_size(most_bytes).text);
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "write it to the user's folder");
    }
    return r < 0 ? err_set(err, -EIO, "the file was cut short; try again") : 0;
}

static int open_export(const struct results_out *out, const char *name, char path[PATH_MAX],
                       struct artifact_place *place, struct error *err)
{
    const int out_fd = out->store->run->out_fd;

    if (!tree_path_is_safe(name) || path_format(path, "%s%s", out->prefix, name) < 0)
        return err_set(err, -EINVAL,
                       "the name must be a path within the user's folder, such as report.pdf");
    if (holdback_prefix(name) > 0)
        return err_set(err, -EPERM, "that name is held back: %s; give another, or make an archive",
                       artifacts_notice(TREE_HELD_BACK)->explanation);
    int r = artifacts_open_place(place, out_fd, path, &(uint64_t){WALK_MAX_DEPTH + 1}, err);
    if (r == 0 && place->withheld)
        return err_set(err, -EEXIST, "%s; give another name", place->withheld->explanation);
    return r;
}

int results_out_export(const struct results_out *out, struct sandbox *sandbox, const char *name,
                       struct http_link *link, struct buffer *notes, struct error *err)
{
    AUTO(artifact_place_done) struct artifact_place place = {.dir_fd = -1};
    char path[PATH_MAX];
    struct digest digest;

    int r = open_export(out, name, path, &place, err);
    if (r < 0)
        return r;
    AUTO_DRAFT(draft);
    r = draft_open(&draft, place.dir_fd, err);
    if (r < 0)
        return r;
    r = receive(link, draft.fd, sandbox->limits.disk_bytes, &digest, err);
    if (r < 0)
        return r;
    /* Only now, so that they cover all that it can hold. */
    r = session_label(sandbox->home, sandbox->name, 0, &sandbox->labels, err);
    if (r < 0)
        return r;
    r = labels_xattr_write(draft.fd, sandbox->labels, err);
    if (r < 0)
        return r;
    const uint64_t size = digest.size;
    const struct digest_hex sha256 = digest_finish(&digest);
    r = log_file(out, name, size, &sha256, sandbox->labels, err);
    if (r < 0)
        return r;
    r = draft_publish(&draft, place.name, err);
    if (r < 0)
        return r;
    buffer_printf(notes, "Exported %" PRIu64 " bytes. The user has them as %s/", size,
                  out->store->run->out_path);
    text_escape(notes, path, strlen(path), TEXT_ONE_LINE);
    buffer_printf(notes, ".\n");
    return 0;
}
