#include "client/saved.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/reserve.h"
#include "base/walk.h"
#include "client/envd_link.h"
#include "client/session_link.h"
#include "template/checksum.h"
#include "template/store.h"
#include "tiers/runtime_copy.h"
#include "wire/monitor_link.h"

#include <sys/file.h>

#define FILES "files" /* as wire/layer.h describes */
#define LAYER "/cloche/layer?username=root"
#define STEP_CACHES "/cloche/caches?username=root"
#define CHUNK_BYTES (256 * KIB)
#define CHECK_EVERY_BYTES (4 * MIB) /* that the host still has room */
/* Allowed beyond the disk's limit, for all that is not contents. */
#define NAMES_BYTES (256 * MIB)
#define SLOWEST_BYTES_PER_MS (2 * KIB)
#define AMPLE_BYTES GIB                   /* of free space */
#define RUNTIME_COPY_SPARED_S (24 * 3600) /* so that a restart does not cost a new copy */

void saved_path(const struct home *home, const struct saved *saved, char path[PATH_MAX])
{
    path_format(path, "%s/images/%s/" IMAGE_SAVED "/%s", home->path, saved->image, saved->folder);
}

void saved_put(struct buffer *buf, const struct saved *saved)
{
    buffer_put_str(buf, saved->image);
    buffer_put_str(buf, saved->folder);
}

static struct buffer request_for(const struct saved *saved, uint32_t choice)
{
    struct buffer body = {0};

    saved_put(&body, saved);
    buffer_put_u32(&body, choice);
    return body;
}

static int open_folder(const struct home *home, const struct saved *saved)
{
    char path[PATH_MAX];

    saved_path(home, saved, path);
    return open_dir_at(AT_FDCWD, path);
}

static int hold_through_monitor(const struct saved *saved, enum saved_hold how, struct error *err)
{
    AUTO_BUFFER struct buffer body = request_for(saved, how);

    AUTO_CLOSE int reply = monitor_begin(MONITOR_SAVED_HOLD, &body, -1, err);
    if (reply < 0)
        return reply;
    int r = monitor_await(reply, NULL, err);
    if (r < 0)
        return r;
    return take_fd(&reply);
}

int saved_hold(const struct home *home, const struct saved *saved, struct error *err)
{
    char path[PATH_MAX];

    if (monitor_is_attached())
        return hold_through_monitor(saved, SAVED_HOLD_NEW, err);
    saved_path(home, saved, path);
    if (make_dirs(path, 0700) < 0)
        return err_sys(err, "create %s", path);
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);
    if (folder < 0 || flock(folder, LOCK_SH) < 0)
        return err_sys(err, "create %s", path);
    return take_fd(&folder);
}

int saved_hold_existing(const struct home *home, const struct saved *saved, struct error *err)
{
    struct stat info;

    if (monitor_is_attached())
        return hold_through_monitor(saved, SAVED_HOLD_EXISTING, err);
    AUTO_CLOSE int folder = open_folder(home, saved);
    if (folder < 0 || flock(folder, LOCK_SH) < 0 || fstat(folder, &info) < 0)
        return err_sys(err, "open its saved state");
    if (info.st_nlink == 0)
        return err_set(err, -ENOENT, "it has just been removed");
    return take_fd(&folder);
}

int saved_copy_files(const struct home *home, const char *session, enum saved_part which,
                     uint64_t disk_bytes, int fd, struct error *err)
{
    const char *target = which == SAVED_STEP_CACHES ? STEP_CACHES : LAYER;
    uint64_t room = disk_bytes + NAMES_BYTES;
    uint64_t deadline = clock_ms() + room / SLOWEST_BYTES_PER_MS;
    AUTO_GUEST(link);
    struct cursor part;

    int r = guest_ask(&link, home, session,
                      &(struct guest_request){SERVICE_ENVD, "GET", target, NULL}, err);
    if (r < 0)
        return r;
    r = guest_await_answer(&link, err);
    if (r < 0)
        return r;
    while ((r = http_link_read(&link, &part)) > 0) {
        if (clock_ms() > deadline)
            return err_set(err, -ETIMEDOUT, "it took too long to send its files");
        if (part.len > room)
            return err_set(err, -EFBIG, "it sent more files than its disk can hold");
        if (room / CHECK_EVERY_BYTES != (room - part.len) / CHECK_EVERY_BYTES &&
            reserve_check(home, CHECK_EVERY_BYTES, err) < 0)
            return -ENOSPC;
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "write its files");
        room -= part.len;
    }
    return r < 0 ? err_set(err, -EIO,
                           "its files could not all be read; one may have changed meanwhile")
                 : 0;
}

int saved_open_files(const struct home *home, const struct saved *saved, bool creates,
                     struct error *err)
{
    AUTO_BUFFER struct buffer body = request_for(saved, creates);

    if (monitor_is_attached())
        return monitor_ask_for_fd(MONITOR_SAVED_FILES, &body, -1, err);
    AUTO_CLOSE int folder = open_folder(home, saved);
    if (folder < 0)
        return err_sys(err, "open its saved files");
    if (creates) {
        int fd = openat(folder, FILES, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        return fd < 0 ? err_sys(err, "create a file") : fd;
    }
    AUTO_CLOSE int fd = open_beneath(folder, FILES, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return err_sys(err, "open its saved files");
    int r = checksum_verify(folder, err);
    if (r < 0)
        return r;
    return take_fd(&fd);
}

static int write_files(const struct home *home, const struct saved *saved, const char *session,
                       uint64_t disk_bytes, struct error *err)
{
    AUTO_CLOSE int fd = saved_open_files(home, saved, true, err);
    if (fd < 0)
        return fd;
    int r = reserve_check(home, 0, err);
    if (r < 0)
        return r;
    return saved_copy_files(home, session, SAVED_ALL_CHANGES, disk_bytes, fd, err);
}

int saved_write_memory(const struct home *home, const struct saved *saved, const char *session,
                       struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    char path[PATH_MAX];

    if (monitor_is_attached()) {
        saved_put(&body, saved);
        buffer_put_str(&body, session);
        return monitor_ask(MONITOR_SAVED_MEMORY, &body, NULL, err);
    }
    buffer_put_str(&body, saved->folder);
    int r = session_ask(home, session, SESSION_SAVE, &body, NULL, err);
    if (r != -EPROTO)
        return r;
    /* A sandbox that has been running since before an upgrade still has its old keeper. */
    saved_path(home, saved, path);
    body.len = 0;
    buffer_put_str(&body, path);
    return session_ask(home, session, SESSION_SAVE_TO_PATH, &body, NULL, err);
}

static int sync_upwards(int folder, struct error *err)
{
    AUTO_CLOSE int saved = open_dir_at(folder, "..");
    AUTO_CLOSE int image = open_dir_at(saved, "..");

    int r = sync_tree(folder, err);
    if (r < 0)
        return r;
    if (fsync(saved) < 0 || fsync(image) < 0)
        return err_sys(err, "write it to disk");
    return 0;
}

int saved_commit(const struct home *home, const struct saved *saved, enum saved_life life,
                 struct error *err)
{
    AUTO_BUFFER struct buffer body = request_for(saved, life);

    if (monitor_is_attached())
        return monitor_ask(MONITOR_SAVED_COMMIT, &body, NULL, err);
    AUTO_CLOSE int folder = open_folder(home, saved);
    if (folder < 0)
        return err_sys(err, "open its saved state");
    if (life == SAVED_FOR_FORKS)
        return checksum_waive(folder, err);
    int r = checksum_write(folder, err);
    if (r < 0 || life != SAVED_DURABLY)
        return r;
    return sync_upwards(folder, err);
}

static int write_held(const struct home *home, const struct saved *saved, const char *session,
                      uint64_t disk_bytes, enum saved_life life, struct error *err)
{
    int r;

    AUTO_CLOSE int hold = life == SAVED_DURABLY && monitor_is_attached()
                              ? hold_through_monitor(saved, SAVED_HOLD_AND_WRITE_BACK, err)
                              : saved_hold(home, saved, err);
    if (hold < 0)
        return hold;
    if (saved->memory)
        r = saved_write_memory(home, saved, session, err);
    else
        r = write_files(home, saved, session, disk_bytes, err);
    if (r < 0)
        return r;
    return saved_commit(home, saved, life, err);
}

int saved_write(const struct home *home, const struct saved *saved, const char *session,
                uint64_t disk_bytes, enum saved_life life, struct error *err)
{
    struct error ignored;

    int r = write_held(home, saved, session, disk_bytes, life, err);
    if (r == 0)
        return 0;
    session_ask(home, session, SESSION_RESUME, NULL, NULL, &ignored);
    saved_delete(home, saved);
    bool says_more = r == -ENOTSUP || r == -ESRCH || r == -EFBIG || r == -ENOSPC;
    return err_wrap(err, says_more ? r : -EIO, "save the sandbox");
}

struct pins {
    const struct home *home;
    int *fds;
    size_t count;
    uint64_t bytes;
};

static int pin_file(void *context, const struct walk_entry *entry, struct error *err)
{
    struct pins *pins = context;

    pins->bytes += (uint64_t)entry->info.st_blocks * S_BLKSIZE;
    if (pins->count < SAVED_PINS_MAX &&
        reserve_check(pins->home, AMPLE_BYTES + pins->bytes, err) == 0)
        pins->fds[pins->count++] = open_beneath(entry->dir_fd, entry->name, O_PATH);
    return 0;
}

size_t saved_pin_files(const struct home *home, const struct saved *saved, int fds[SAVED_PINS_MAX])
{
    AUTO_CLOSE int folder = open_folder(home, saved);
    struct pins pins = {.home = home, .fds = fds};
    struct error ignored;

    walk_dir(folder, pin_file, &pins, &ignored);
    return pins.count;
}

static void remove_folder(const struct home *home, const struct saved *saved, bool waits)
{
    AUTO_BUFFER struct buffer body = request_for(saved, waits);
    char path[PATH_MAX];
    struct error ignored; /* the next start sweeps */

    if (!*saved->folder)
        return;
    if (monitor_is_attached()) {
        monitor_ask(MONITOR_SAVED_DELETE, &body, NULL, &ignored);
        return;
    }
    AUTO_CLOSE int folder = waits ? open_folder(home, saved) : -1;
    if (folder >= 0)
        TEMP_FAILURE_RETRY(flock(folder, LOCK_EX));
    saved_path(home, saved, path);
    remove_tree(AT_FDCWD, path, &ignored);
}

void saved_delete(const struct home *home, const struct saved *saved)
{
    remove_folder(home, saved, false);
}

void saved_delete_when_free(const struct home *home, const struct saved *saved)
{
    remove_folder(home, saved, true);
}

int saved_put_files(const struct home *home, const struct saved *saved, const char *session,
                    struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    AUTO_GUEST(link);

    if (!chunk)
        return err_set(err, -ENOMEM, "out of memory");
    AUTO_CLOSE int fd = saved_open_files(home, saved, false, err);
    if (fd < 0)
        return fd;
    int r = guest_ask(&link, home, session,
                      &(struct guest_request){SERVICE_ENVD, "PUT", LAYER, NULL}, err);
    if (r < 0)
        return r;
    for (ssize_t n; !link.failed && (n = read(fd, chunk, CHUNK_BYTES)) != 0;) {
        if (n < 0)
            return err_sys(err, "read its saved files");
        http_link_write(&link, chunk, (size_t)n);
    }
    return guest_await_answer(&link, err);
}

struct sweep {
    bool (*is_needed)(const void *context, const char *name);
    const void *context;
};

static int sweep_folder(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct sweep *sweep = context;
    AUTO_CLOSE int folder = open_dir_at(entry->dir_fd, entry->name);

    if (sweep->is_needed(sweep->context, entry->name) ||
        (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) < 0))
        return 0;
    return remove_tree(entry->dir_fd, entry->name, err);
}

static int sweep_image(void *sweep, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int image = open_dir_at(entry->dir_fd, entry->name);
    AUTO_CLOSE int saved = open_dir_at(image, IMAGE_SAVED);

    return saved < 0 ? 0 : walk_dir(saved, sweep_folder, sweep, err);
}

static int sweep_runtime_copy(void *sweep, const struct walk_entry *entry, struct error *err)
{
    return time(NULL) - entry->info.st_mtime < (time_t)RUNTIME_COPY_SPARED_S
               ? 0
               : sweep_folder(sweep, entry, err);
}

void saved_sweep(const struct home *home, bool (*is_needed)(const void *context, const char *name),
                 const void *context)
{
    struct sweep sweep = {is_needed, context};
    AUTO_CLOSE int images = open_dir_at(home->fd, "images");
    AUTO_CLOSE int copies = open_dir_at(home->fd, RUNTIME_COPY_FOLDER);
    struct error ignored;

    walk_dir(images, sweep_image, &sweep, &ignored);
    walk_dir(copies, sweep_runtime_copy, &sweep, &ignored);
}

static bool is_listed(const void *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (str_equal(json_text_at(names, i), name))
            return true;
    }
    return false;
}

void saved_sweep_except(const struct home *home, const json_t *needed)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored; /* the next start sweeps */

    if (!monitor_is_attached()) {
        saved_sweep(home, is_listed, needed);
        return;
    }
    for (size_t i = 0; i < json_array_size(needed); i++)
        buffer_put_str(&body, json_text_at(needed, i));
    monitor_ask(MONITOR_SAVED_SWEEP, &body, NULL, &ignored);
}
