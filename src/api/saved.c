#include "api/saved.h"

#include "api/guest.h"
#include "api/record.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"
#include "sandbox/session_link.h"
#include "template/store.h"
#include "tiers/kit.h"

#define FILES "files" /* as steward/layer.h describes */
#define CHUNK_BYTES (256 * KIB)
#define NAMES_BYTES                                                              \
    (256 * MIB) /* allowed beyond the disk's limit, for all that is not contents \
                 */
#define SLOWEST_BYTES_PER_MS (2 * KIB)
#define KIT_SPARED_S (24 * 3600) /* so that a restart does not cost a new copy */

static const char *folder_of(const json_t *record)
{
    return record_text(json_object_get(record, "saved"), "folder");
}

static void path_of(const json_t *record, char path[PATH_MAX])
{
    path_format(path, "%s/images/%s/" IMAGE_SAVED "/%s", api.home.path,
                record_text(record, "image"), folder_of(record));
}

static int save_files(const json_t *record, int folder, struct error *err)
{
    uint64_t room = (uint64_t)json_get_int(json_object_get(record, "limits"), "disk") + NAMES_BYTES;
    AUTO_CLOSE int fd = openat(folder, FILES, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    uint64_t deadline = clock_ms() + room / SLOWEST_BYTES_PER_MS;
    AUTO_GUEST(link);
    struct cursor part;

    int r = fd < 0 ? err_sys(err, "create a file") : guest_ask(&link, record, "GET", "/cloche/layer", err) ?: guest_await_answer(&link, err);
    if (r < 0)
        return r;
    while ((r = http_link_read(&link, &part)) > 0) {
        if (clock_ms() > deadline)
            return err_set(err, -ETIMEDOUT, "it took too long to send its files");
        if (part.len > room)
            return err_set(err, -EFBIG,
                           "its files, with sparse ones at their full size, exceed its disk");
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "write its files");
        room -= part.len;
    }
    return r < 0 ? err_set(err, -EIO,
                           "its files could not all be read; one may have changed meanwhile")
                 : 0;
}

static int save_memory(const json_t *record, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, path);
    return session_ask(&api.home, record_text(record, "live"), SESSION_SAVE, &body, NULL, err);
}

static int sync_upwards(int folder, struct error *err)
{
    AUTO_CLOSE int saved = open_dir_at(folder, "..");
    AUTO_CLOSE int image = open_dir_at(saved, "..");

    return sync_tree(folder, err)
               ?: fsync(saved) < 0 || fsync(image) < 0 ? err_sys(err, "write it to disk")
                                                       : 0;
}

int saved_create(json_t *record, bool memory, bool durably, struct error *err)
{
    char name[ID_DIGITS + 1], path[PATH_MAX];
    struct error ignored;

    if (random_hex(name, sizeof(name)) < 0)
        return err_sys(err, "draw a name");
    json_object_set_new(record, "saved", json_pack("{s:s, s:b}", "folder", name, "memory", memory));
    path_of(record, path);
    AUTO_CLOSE int folder = make_dirs(path, 0700) < 0 ? -1 : open_dir_at(AT_FDCWD, path);
    int r = folder < 0 ? err_sys(err, "create %s", path)
            : memory   ? save_memory(record, path, err)
                       : save_files(record, folder, err);
    if (r == 0 && durably)
        r = sync_upwards(folder, err);
    if (r == 0)
        return 0;
    session_ask(&api.home, record_text(record, "live"), SESSION_RESUME, NULL, NULL, &ignored);
    saved_remove(record);
    return err_wrap(err, r == -ENOTSUP || r == -ESRCH || r == -EFBIG ? r : -EIO,
                    "save the sandbox");
}

void saved_remove(const json_t *record)
{
    char path[PATH_MAX];
    struct error ignored; /* the next start sweeps */

    path_of(record, path);
    if (*folder_of(record))
        remove_tree(AT_FDCWD, path, &ignored);
}

int saved_restore_files(const json_t *record, struct error *err)
{
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_BYTES);
    char path[PATH_MAX];
    AUTO_GUEST(link);

    path_of(record, path);
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, path);
    AUTO_CLOSE int fd = open_beneath(folder, FILES, O_RDONLY);
    int r = fd < 0 || !chunk ? err_sys(err, "open its saved files")
                             : guest_ask(&link, record, "PUT", "/cloche/layer", err);
    for (ssize_t n; r == 0 && !link.failed && (n = read(fd, chunk, CHUNK_BYTES)) != 0;)
        r = n < 0 ? err_sys(err, "read its saved files")
                  : (http_link_write(&link, chunk, (size_t)n), 0);
    return r ?: guest_await_answer(&link, err);
}

static int sweep_folder(void *records, const struct walk_entry *entry, struct error *err)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        if (str_equal(folder_of(record), entry->name) ||
            str_equal(record_text(record, "kit"), entry->name))
            return 0;
    }
    return remove_tree(entry->dir_fd, entry->name, err);
}

static int sweep_image(void *records, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int image = open_dir_at(entry->dir_fd, entry->name);
    AUTO_CLOSE int saved = open_dir_at(image, IMAGE_SAVED);

    return saved < 0 ? 0 : walk_dir(saved, sweep_folder, records, err);
}

static int sweep_kit(void *records, const struct walk_entry *entry, struct error *err)
{
    return time(NULL) - entry->info.st_mtime < (time_t)KIT_SPARED_S
               ? 0
               : sweep_folder(records, entry, err);
}

void saved_sweep(const json_t *records)
{
    AUTO_CLOSE int images = open_dir_at(api.home.fd, "images");
    AUTO_CLOSE int kits = open_dir_at(api.home.fd, KIT_FOLDER);
    struct error ignored;

    walk_dir(images, sweep_image, (void *)records, &ignored);
    walk_dir(kits, sweep_kit, (void *)records, &ignored);
}
