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

#include <sys/file.h>

#define FILES "files" /* as wire/layer.h describes */
#define LAYER "/cloche/layer?username=root"
#define CHUNK_BYTES (256 * KIB)
#define CHECK_EVERY_BYTES (4 * MIB) /* that the host still has room */
/* Allowed beyond the disk's limit, for all that is not contents. */
#define NAMES_BYTES (256 * MIB)
#define SLOWEST_BYTES_PER_MS (2 * KIB)
#define RUNTIME_COPY_SPARED_S (24 * 3600) /* so that a restart does not cost a new copy */

void saved_path(const struct home *home, const struct saved *saved, char path[PATH_MAX])
{
    path_format(path, "%s/images/%s/" IMAGE_SAVED "/%s", home->path, saved->image, saved->folder);
}

int saved_hold(const struct home *home, const struct saved *saved, struct error *err)
{
    char path[PATH_MAX];

    saved_path(home, saved, path);
    AUTO_CLOSE int folder = make_dirs(path, 0700) < 0 ? -1 : open_dir_at(AT_FDCWD, path);
    return folder < 0 || flock(folder, LOCK_SH) < 0 ? err_sys(err, "create %s", path)
                                                    : take_fd(&folder);
}

int saved_hold_existing(const struct home *home, const struct saved *saved, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;

    saved_path(home, saved, path);
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);
    if (folder < 0 || flock(folder, LOCK_SH) < 0 || fstat(folder, &info) < 0)
        return err_sys(err, "open its saved state");
    return info.st_nlink ? take_fd(&folder) : err_set(err, -ENOENT, "it has just been removed");
}

int saved_copy_files(const struct home *home, const char *session, uint64_t disk_bytes, int fd,
                     struct error *err)
{
    uint64_t room = disk_bytes + NAMES_BYTES;
    uint64_t deadline = clock_ms() + room / SLOWEST_BYTES_PER_MS;
    AUTO_GUEST(link);
    struct cursor part;

    int r = guest_ask(&link, home, session,
                      &(struct guest_request){SERVICE_ENVD, "GET", LAYER, NULL}, err)
                ?: guest_await_answer(&link, err);
    if (r < 0)
        return r;
    while ((r = http_link_read(&link, &part)) > 0) {
        if (clock_ms() > deadline)
            return err_set(err, -ETIMEDOUT, "it took too long to send its files");
        if (part.len > room)
            return err_set(err, -EFBIG,
                           "its files, with sparse ones at their full size, exceed its disk");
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

static int save_files(const struct home *home, const char *session, uint64_t disk_bytes, int folder,
                      struct error *err)
{
    AUTO_CLOSE int fd = openat(folder, FILES, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    int r = fd < 0 ? err_sys(err, "create a file") : reserve_check(home, 0, err);
    return r < 0 ? r : saved_copy_files(home, session, disk_bytes, fd, err);
}

static int save_memory(const struct home *home, const struct saved *saved, const char *session,
                       struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    char path[PATH_MAX];

    saved_path(home, saved, path);
    buffer_put_str(&body, path);
    return session_ask(home, session, SESSION_SAVE, &body, NULL, err);
}

static int sync_upwards(int folder, struct error *err)
{
    AUTO_CLOSE int saved = open_dir_at(folder, "..");
    AUTO_CLOSE int image = open_dir_at(saved, "..");

    return sync_tree(folder, err)
               ?: fsync(saved) < 0 || fsync(image) < 0 ? err_sys(err, "write it to disk")
                                                       : 0;
}

int saved_write(const struct home *home, const struct saved *saved, const char *session,
                uint64_t disk_bytes, bool durably, struct error *err)
{
    AUTO_CLOSE int folder = saved_hold(home, saved, err);
    struct error ignored;

    int r = folder < 0      ? folder
            : saved->memory ? save_memory(home, saved, session, err)
                            : save_files(home, session, disk_bytes, folder, err);
    if (r == 0)
        r = checksum_write(folder, err);
    if (r == 0 && durably)
        r = sync_upwards(folder, err);
    if (r == 0)
        return 0;
    close_fd(&folder);
    session_ask(home, session, SESSION_RESUME, NULL, NULL, &ignored);
    saved_delete(home, saved);
    bool says_more = r == -ENOTSUP || r == -ESRCH || r == -EFBIG || r == -ENOSPC;
    return err_wrap(err, says_more ? r : -EIO, "save the sandbox");
}

void saved_delete(const struct home *home, const struct saved *saved)
{
    char path[PATH_MAX];
    struct error ignored; /* the next start sweeps */

    saved_path(home, saved, path);
    if (*saved->folder)
        remove_tree(AT_FDCWD, path, &ignored);
}

int saved_put_files(const struct home *home, const struct saved *saved, const char *session,
                    struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    char path[PATH_MAX];
    AUTO_GUEST(link);

    saved_path(home, saved, path);
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);
    AUTO_CLOSE int fd = open_beneath(folder, FILES, O_RDONLY);
    int r = fd < 0 || !chunk
                ? err_sys(err, "open its saved files")
                : checksum_verify(folder, err) ?: guest_ask(&link, home, session,
                            &(struct guest_request){SERVICE_ENVD, "PUT", LAYER, NULL}, err);
    for (ssize_t n; r == 0 && !link.failed && (n = read(fd, chunk, CHUNK_BYTES)) != 0;)
        r = n < 0 ? err_sys(err, "read its saved files")
                  : (http_link_write(&link, chunk, (size_t)n), 0);
    return r ?: guest_await_answer(&link, err);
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
