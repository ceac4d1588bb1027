#include "audit/log_sweep.h"

#include "audit/task.h"
#include "audit/unfinished.h"
#include "base/clock.h"
#include "base/io.h"
#include "wire/monitor_link.h"

#include <inttypes.h>

#define BLOCK_BYTES (4 * KIB)
#define LOGS_MAX 100000 /* so that a listing stays quick, however small they are */

static struct log_bounds load_bounds(const struct home *home)
{
    struct log_bounds bounds = LOG_BOUNDS_DEFAULT;
    char text[48] = "", *rest = NULL;

    if (readlinkat(home->fd, LOG_BOUNDS_FILE, text, sizeof(text) - 1) > 0) {
        bounds.age_ms = strtoull(text, &rest, 10);
        bounds.total_bytes = strtoull(rest, NULL, 10);
    }
    return bounds;
}

/* A symbolic link, which needs no block of a disk that may be full. */
int log_bounds_save(const struct home *home, const struct log_bounds *bounds, struct error *err)
{
    const struct log_bounds saved = load_bounds(home);
    char text[48];

    if (saved.age_ms == bounds->age_ms && saved.total_bytes == bounds->total_bytes)
        return 0;
    snprintf(text, sizeof(text), "%" PRIu64 " %" PRIu64, bounds->age_ms, bounds->total_bytes);
    unlinkat(home->fd, LOG_BOUNDS_FILE ".new", 0);
    if (symlinkat(text, home->fd, LOG_BOUNDS_FILE ".new") < 0 ||
        renameat(home->fd, LOG_BOUNDS_FILE ".new", home->fd, LOG_BOUNDS_FILE) < 0)
        return err_sys(err, "write %s/" LOG_BOUNDS_FILE, home->path);
    return 0;
}

static bool is_held(const struct log *log)
{
    struct flock lock = {.l_type = F_WRLCK};

    return fcntl(log->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

/* The lock on the log lets only one of several sweeps write the end. */
static void end_abandoned(const struct home *home, const char *id, bool is_certain)
{
    int64_t boot_ms = clock_date_ms() - (int64_t)(clock_read_us(CLOCK_BOOTTIME) / 1000);
    struct sandbox_log_info info;
    struct error ignored; /* the next sweep tries again */
    AUTO_LOG(again);
    AUTO_LOG(log);

    if (sandbox_log_open(&log, home, id, NULL, NULL, &ignored) < 0 ||
        (!is_certain && is_held(&log)))
        return;
    bool is_locked = log_lock(&log, &ignored) == 0;
    if (sandbox_log_open(&again, home, id, NULL, &info, &ignored) < 0 || info.has_ended)
        return;
    const char *cause = info.changed_ms < boot_ms ? "host stopped" : "crashed";
    if (is_locked)
        unfinished_end_all(&log, id, cause, &ignored);
    sandbox_log_set_ended(home, id, true, &ignored);
}

/* With a NULL `prefix`, those that nobody holds. */
static int end_attached(const struct home *home, const char *prefix, struct error *err)
{
    AUTO(sandbox_log_list_done) struct sandbox_log_list live = {0};

    int r = sandbox_log_list(home, &(struct sandbox_log_filter){.only_live = true}, &live, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < live.count; i++) {
        const struct sandbox_log_info *info = &live.items[i];
        if ((info->is_mcp || info->is_run) && str_starts(info->id, prefix ?: ""))
            end_abandoned(home, info->id, prefix != NULL);
    }
    return 0;
}

void log_sweep_end_all(const struct home *home, const char *prefix)
{
    struct error ignored; /* the next sweep ends them */

    end_attached(home, prefix, &ignored);
}

struct sweep {
    const struct home *home;
    struct log_bounds bounds;
    int folder_fd;
    uint64_t total_bytes; /* of the ended logs that are left */
};

static uint64_t cost_of(const struct log_bounds *bounds, uint64_t size)
{
    return MAX(roundup(MAX(size, 1), BLOCK_BYTES), bounds->total_bytes / LOGS_MAX);
}

static bool is_too_old(const struct log_bounds *bounds, int64_t changed_ms)
{
    int64_t age_ms = clock_date_ms() - changed_ms;

    return age_ms > 0 && (uint64_t)age_ms > bounds->age_ms;
}

static bool is_live(const struct sweep *sweep, const char *id)
{
    char path[PATH_MAX];

    path_format(path, SANDBOX_LOG_LIVE_FOLDER "/%s", id);
    return faccessat(sweep->home->fd, path, F_OK, 0) == 0 || errno != ENOENT;
}

/* Removes it if it is too old, or a link to a task that has gone. Otherwise counts it. */
static void look_at(struct sweep *sweep, const char *id)
{
    struct stat file;

    if (!log_is_sandbox_id(id) || fstatat(sweep->folder_fd, id, &file, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    if (S_ISLNK(file.st_mode)) {
        if (faccessat(sweep->folder_fd, id, F_OK, 0) < 0 && errno == ENOENT)
            unlinkat(sweep->folder_fd, id, 0);
        return;
    }
    if (is_live(sweep, id))
        return;
    if (is_too_old(&sweep->bounds, (file.st_mtime + 1) * 1000))
        unlinkat(sweep->folder_fd, id, 0);
    else
        sweep->total_bytes += cost_of(&sweep->bounds, (uint64_t)file.st_size);
}

static int by_owner_and_age(const void *a, const void *b)
{
    const struct sandbox_log_info *first = a, *second = b;

    int order = strcmp(first->owner, second->owner);
    if (order != 0)
        return order;
    return (first->changed_ms > second->changed_ms) - (first->changed_ms < second->changed_ms);
}

struct candidate {
    const struct sandbox_log_info *info;
    uint64_t owners_bytes; /* that this log and its owner's newer ones take; the most if too old */
};

static int by_owners_bytes(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;

    return (first->owners_bytes < second->owners_bytes) -
           (first->owners_bytes > second->owners_bytes);
}

/* In the order of `owners_bytes`, each is the oldest log of whoever then has the most. */
int log_sweep_list(struct sandbox_log_list *list, const struct log_bounds *bounds,
                   log_remove_fn remove_log, void *context, struct error *err)
{
    AUTO_FREE struct candidate *candidates = calloc(list->count + 1, sizeof(*candidates));
    uint64_t owners_bytes = 0, total_bytes = 0;
    size_t count = 0;

    if (!candidates)
        return err_set(err, -ENOMEM, "out of memory");
    if (list->count > 0)
        qsort(list->items, list->count, sizeof(*list->items), by_owner_and_age);
    for (size_t i = list->count; i-- > 0;) {
        const struct sandbox_log_info *info = &list->items[i];
        if (i + 1 < list->count && !str_equal(info->owner, info[1].owner))
            owners_bytes = 0;
        if (!info->has_ended)
            continue;
        owners_bytes += cost_of(bounds, info->size);
        total_bytes += cost_of(bounds, info->size);
        bool is_old = is_too_old(bounds, info->changed_ms);
        candidates[count++] = (struct candidate){info, is_old ? UINT64_MAX : owners_bytes};
    }
    qsort(candidates, count, sizeof(*candidates), by_owners_bytes);
    for (const struct candidate *next = candidates; next < candidates + count; next++) {
        if (next->owners_bytes != UINT64_MAX && total_bytes <= bounds->total_bytes)
            break;
        int r = remove_log(next->info, context, err);
        if (r < 0)
            return r;
        total_bytes -= cost_of(bounds, next->info->size);
    }
    return 0;
}

static int remove_file(const struct sandbox_log_info *info, void *context, struct error *err)
{
    const struct sweep *sweep = context;

    if (is_live(sweep, info->id)) /* a rollback has just revived it */
        return 0;
    if (unlinkat(sweep->folder_fd, info->id, 0) < 0 && errno != ENOENT)
        return err_sys(err, "remove the log of the sandbox %s", info->id);
    return 0;
}

/* Only now is each log opened, for its owner. */
static int make_room(struct sweep *sweep, struct error *err)
{
    AUTO(sandbox_log_list_done) struct sandbox_log_list all = {0};

    int r = sandbox_log_list(sweep->home, &(struct sandbox_log_filter){0}, &all, err);
    if (r < 0)
        return r;
    return log_sweep_list(&all, &sweep->bounds, remove_file, sweep, err);
}

int log_sweep(const struct home *home, struct error *err)
{
    if (monitor_is_attached())
        return monitor_ask(MONITOR_LOG_SWEEP, NULL, NULL, err);

    int r = end_attached(home, NULL, err);
    if (r < 0)
        return r;
    struct sweep sweep = {home, load_bounds(home), open_dir_at(home->fd, SANDBOX_LOG_FOLDER), 0};
    task_remove_expired(home, sweep.bounds.age_ms);
    DIR *folder = sweep.folder_fd < 0 ? NULL : fdopendir(sweep.folder_fd);
    if (!folder) {
        close_fd(&sweep.folder_fd);
        return errno == ENOENT ? 0 : err_sys(err, "list the sandboxes' logs");
    }
    for (const struct dirent *item; (item = readdir(folder));)
        look_at(&sweep, item->d_name);
    if (sweep.total_bytes > sweep.bounds.total_bytes)
        r = make_room(&sweep, err);
    closedir(folder);
    return r;
}
