#include "unpack/place.h"

#include "base/io.h"
#include "base/walk.h"

#define MAX_LINKS 40
/* So that the host can walk the image, from a little above. */
#define MAX_DEPTH (WALK_MAX_DEPTH - 8)
#define MAX_PATH_BYTES (PATH_MAX - 2 * NAME_MAX)
#define NOBODY 65534

static int spend(const struct placer *placer, uint64_t bytes, struct error *err)
{
    struct unpack_budget *left = placer->budget;

    if (left->entries == 0 || bytes > left->bytes)
        return err_set(err, -EFBIG,
                       "the image unpacks to %s than --max-size allows; raise that if you trust it",
                       left->entries ? "more bytes" : "more files");
    left->entries--;
    left->bytes -= bytes;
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
    int r = spend(placer, 0, err);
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

static int make_hard_link(const struct placer *placer, const struct entry *entry, const char *real,
                          struct error *err)
{
    char original[PATH_MAX];

    int r = place_resolve(placer, entry->target, original, err);
    if (r < 0)
        return r;
    if (link(original, real) < 0)
        return err_sys(err, "link it to %s", entry->target);
    return 0;
}

static int make(const struct entry *entry, const char *real, struct error *err)
{
    if (S_ISDIR(entry->mode))
        return mkdir(real, 0700) < 0 ? err_sys(err, "create it") : 0;
    if (S_ISLNK(entry->mode))
        return symlink(entry->target, real) < 0 ? err_sys(err, "create it") : 0;

    AUTO_CLOSE int fd = open(real, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_sys(err, "create it");
    return entry->fill ? entry->fill(entry->context, fd, err) : 0;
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

static int replace(const struct placer *placer, const struct entry *entry, const char *real,
                   struct error *err)
{
    int r = remove_tree(AT_FDCWD, real, err);
    if (r < 0)
        return r;
    if (entry->is_hard_link)
        return make_hard_link(placer, entry, real, err);
    if (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode) && !S_ISLNK(entry->mode))
        return 0;

    r = make(entry, real, err);
    if (r < 0)
        return r;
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
    r = spend(placer, S_ISREG(entry->mode) ? entry->size : 0, err);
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
