#include "unpack/place.h"

#include "base/io.h"
#include "base/sparse.h"
#include "base/walk.h"

#define MAX_LINKS 40
/* So that the host can walk the image, from a little above. */
#define MAX_DEPTH (WALK_MAX_DEPTH - 8)
#define MAX_PATH_BYTES (PATH_MAX - 2 * NAME_MAX)
#define NOBODY 65534
#define BLOCK_BYTES (4 * KIB)

struct place_file {
    const struct placer *placer;
    int fd;
    uint64_t size;
    uint64_t passed, written; /* how far the file has been paid for, and how long it is */
};

static int spend(uint64_t *left, uint64_t amount, const char *unit, struct error *err)
{
    if (amount > *left)
        return err_set(err, -EFBIG,
                       "the image unpacks to more %s than --max-size allows; raise that if you "
                       "trust it",
                       unit);
    *left -= amount;
    return 0;
}

static int spend_entry(const struct placer *placer, struct error *err)
{
    return spend(&placer->budget->entries, 1, "files", err);
}

int place_spend_bytes(const struct placer *placer, uint64_t bytes, struct error *err)
{
    return spend(&placer->budget->bytes, bytes, "bytes", err);
}

/* Pays for the hole up to `offset`, and for `len` bytes from there. */
static int spend_on_file(struct place_file *file, uint64_t offset, size_t len, struct error *err)
{
    const uint64_t hole = offset - file->passed;
    /* However few bytes follow a hole, they take a block. */
    const uint64_t rounding = len > 0 ? MIN(hole, BLOCK_BYTES) : 0;

    file->passed = offset + len;
    return place_spend_bytes(file->placer, hole / UNPACK_HOLE_RATIO + rounding + len, err);
}

int place_write(struct place_file *file, uint64_t offset, const void *data, size_t len,
                struct error *err)
{
    if (offset < file->passed || offset > file->size || len > file->size - offset)
        return err_set(err, -EBADMSG, "its data is out of order, or lies beyond its end");
    int r = spend_on_file(file, offset, len, err);
    if (r < 0)
        return r;
    /* Docker's layers and the SDKs' uploads spell out a sparse file's holes. */
    if (len == 0 || (len >= BLOCK_BYTES && sparse_is_zero(data, len)))
        return 0;
    if (write_all_at(file->fd, data, len, offset) < 0)
        return err_sys(err, "write it");
    file->written = offset + len;
    return 0;
}

struct refill {
    struct place_file *file;
    struct error *err;
    int result;
};

static int refill_part(void *context, uint64_t offset, const uint8_t *data, size_t len)
{
    struct refill *refill = context;

    refill->result = place_write(refill->file, offset, data, len, refill->err);
    return refill->result < 0 ? -1 : 0;
}

int place_fill_from_file(void *fd, struct place_file *file, struct error *err)
{
    struct refill refill = {file, err, 0};

    if (sparse_visit(*(int *)fd, refill_part, &refill) < 0)
        return refill.result < 0 ? refill.result : err_sys(err, "read it");
    return 0;
}

static int join(char path[PATH_MAX], const char *folder, const char *name, struct error *err)
{
    size_t depth = 0;

    if (path_format(path, "%s/%s", str_equal(folder, "/") ? "" : folder, name) < 0)
        return err_sys(err, "name it");
    for (const char *next = path; *next; next++)
        depth += *next == '/';
    if (depth > MAX_DEPTH || strlen(path) > MAX_PATH_BYTES)
        return err_set(err, -ENAMETOOLONG, "its folders are nested too deeply");
    return 0;
}

static int make_missing_folder(const struct placer *placer, const char *path, struct error *err)
{
    int r = spend_entry(placer, err);
    if (r < 0)
        return r;
    if (mkdir(path, 0755) < 0 || chown(path, placer->uid, placer->gid) < 0)
        return err_sys(err, "create %s", path);
    return 0;
}

/* Part by part, since a link may lead to a folder that has yet to be made. */
static int descend(const struct placer *placer, const char *path, char real[PATH_MAX],
                   unsigned *links_left, struct error *err)
{
    char name[NAME_MAX + 2], next[PATH_MAX], target[PATH_MAX];
    int r = 0;

    if (*path == '/')
        path_format(real, "/");
    for (size_t len; r == 0 && *path; path += len + (path[len] == '/')) {
        len = strcspn(path, "/");
        snprintf(name, sizeof(name), "%.*s", (int)len, path);
        if (str_equal(name, "..")) {
            char *slash = strrchr(real, '/');
            slash[slash == real] = '\0';
        }
        if (len <= 2 && strspn(name, ".") == len)
            continue;
        r = join(next, real, name, err);
        if (r < 0)
            return r;

        ssize_t n = readlink(next, target, sizeof(target) - 1);
        if (n >= 0) {
            target[n] = '\0';
            if ((*links_left)-- == 0)
                return err_set(err, -ELOOP, "its links go round in a circle");
            r = descend(placer, target, real, links_left, err);
            continue;
        }
        if (errno == ENOENT)
            r = make_missing_folder(placer, next, err);
        path_format(real, "%s", next);
    }
    return r;
}

int place_folder(const struct placer *placer, const char *path, char real[PATH_MAX],
                 struct error *err)
{
    struct stat info;

    path_format(real, "/");
    int r = descend(placer, path, real, &(unsigned){MAX_LINKS}, err);
    if (r == 0 && (stat(real, &info) < 0 || !S_ISDIR(info.st_mode)))
        return err_set(err, -ENOTDIR, "%s is not a folder", real);
    return r;
}

int place_resolve(const struct placer *placer, const char *path, char real[PATH_MAX],
                  struct error *err)
{
    char whole[PATH_MAX], folder[PATH_MAX];

    if (path_format(whole, "/%s/", path) < 0)
        return err_sys(err, "name it");
    if (strstr(whole, "/../"))
        return err_set(err, -EINVAL, "a name may not hold '..'");
    for (size_t len = strlen(whole);
         len > 1 && (whole[len - 1] == '/' || str_equal(whole + len - 2, "/.")); len--)
        whole[len - 1] = '\0';

    char *name = strrchr(whole, '/');
    *name++ = '\0';
    int r = place_folder(placer, whole, folder, err);
    if (r < 0)
        return r;
    return join(real, folder, name, err);
}

static uint32_t id_for(int64_t id)
{
    return id >= 0 && id < NOBODY ? (uint32_t)id : NOBODY;
}

static bool is_paid(const struct placer *placer, const struct stat *info)
{
    const uint64_t key[] = {info->st_dev, info->st_ino};

    return json_object_getn(placer->paid_files, (const char *)key, sizeof(key)) != NULL;
}

static int note_paid(const struct placer *placer, const char *real, struct error *err)
{
    struct stat info;

    if (lstat(real, &info) < 0)
        return err_sys(err, "examine it");
    const uint64_t key[] = {info.st_dev, info.st_ino};
    if (json_object_setn_new_nocheck(placer->paid_files, (const char *)key, sizeof(key),
                                     json_true()) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

/* An overlay copies a lower layer's file before it links to it, so other images keep their own. */
static int make_hard_link(const struct placer *placer, const struct entry *entry, const char *real,
                          struct error *err)
{
    char original[PATH_MAX];
    struct stat info;

    int r = place_resolve(placer, entry->target, original, err);
    if (r < 0 || str_equal(original, real)) /* tar writes that for a file that was named twice */
        return r;
    r = remove_tree(AT_FDCWD, real, err);
    if (r < 0)
        return r;
    if (lstat(original, &info) < 0)
        return err_sys(err, "link it to %s", entry->target);

    const uint64_t data = (uint64_t)MIN(info.st_size, info.st_blocks * S_BLKSIZE);
    const uint64_t cost = data + ((uint64_t)info.st_size - data) / UNPACK_HOLE_RATIO;
    r = is_paid(placer, &info) ? 0 : place_spend_bytes(placer, cost, err);
    if (r < 0)
        return r;
    if (link(original, real) < 0)
        return err_sys(err, "link it to %s", entry->target);
    return note_paid(placer, real, err);
}

static int set_attributes(const struct entry *entry, const char *real, struct error *err)
{
    /* In this order, because a change of owner clears the set-id bits. */
    if (lchown(real, id_for(entry->uid), id_for(entry->gid)) < 0 ||
        (!S_ISLNK(entry->mode) && chmod(real, entry->mode & ALLPERMS) < 0) ||
        utimensat(AT_FDCWD, real, (const struct timespec[]){entry->time, entry->time},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "set its owner, mode and time");
    return 0;
}

static int set_capabilities(const struct placer *placer, const struct entry *entry, int fd,
                            const char *real, struct error *err)
{
    struct file_capabilities capabilities = entry->capabilities;
    struct unpack_budget *report = placer->budget;

    const uint64_t lost = file_capabilities_fit(&capabilities);
    report->weakened.capabilities |= lost;
    if (lost && report->weakened.count++ == 0)
        snprintf(report->weakened.first_path, sizeof(report->weakened.first_path), "%.199s", real);
    if (file_capabilities_write(fd, &capabilities, 0) < 0)
        return err_sys(err, "set its capabilities, which the state folder must be able to hold");
    return 0;
}

static int make_file(const struct placer *placer, const struct entry *entry, const char *real,
                     struct error *err)
{
    AUTO_CLOSE int fd = open(real, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct place_file file = {placer, fd, entry->size, 0, 0};

    if (fd < 0)
        return err_sys(err, "create it");
    int r = entry->fill ? entry->fill(entry->context, &file, err) : 0;
    if (r < 0)
        return r;
    r = spend_on_file(&file, file.size, 0, err);
    if (r < 0)
        return r;
    if (file.written < file.size && ftruncate(fd, (off_t)file.size) < 0)
        return err_sys(err, "write it");
    r = set_attributes(entry, real, err);
    if (r < 0)
        return r;
    r = set_capabilities(placer, entry, fd, real, err);
    if (r < 0)
        return r;
    return note_paid(placer, real, err);
}

static int replace(const struct placer *placer, const struct entry *entry, const char *real,
                   struct error *err)
{
    if (entry->is_hard_link)
        return make_hard_link(placer, entry, real, err);
    int r = remove_tree(AT_FDCWD, real, err);
    if (r < 0)
        return r;
    if (S_ISREG(entry->mode))
        return make_file(placer, entry, real, err);
    if (!S_ISDIR(entry->mode) && !S_ISLNK(entry->mode))
        return 0;

    if ((S_ISDIR(entry->mode) ? mkdir(real, 0700) : symlink(entry->target, real)) < 0)
        return err_sys(err, "create it");
    return set_attributes(entry, real, err);
}

static int place(const struct placer *placer, const struct entry *entry, char real[PATH_MAX],
                 struct error *err)
{
    const bool is_folder = S_ISDIR(entry->mode);
    struct stat old;

    int r = place_resolve(placer, entry->path, real, err);
    if (r < 0)
        return r;
    r = spend_entry(placer, err);
    if (r < 0)
        return r;

    if (entry->merges && is_folder && stat(real, &old) == 0 && S_ISDIR(old.st_mode))
        return 0;
    if (str_equal(real, "/"))
        return is_folder ? 0 : err_set(err, -EINVAL, "the root must be a folder");
    if (is_folder && !entry->is_hard_link && lstat(real, &old) == 0 && S_ISDIR(old.st_mode))
        return set_attributes(entry, real, err);
    return replace(placer, entry, real, err);
}

int place_entry(const struct placer *placer, const struct entry *entry, char real[PATH_MAX],
                struct error *err)
{
    int r = place(placer, entry, real, err);

    return r < 0 ? err_wrap(err, r, "%.200s", entry->path) : 0;
}
