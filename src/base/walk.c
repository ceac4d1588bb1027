#include "base/walk.h"

#include "base/io.h"
#include "base/process.h"

struct walk {
    walk_fn visit;
    void *context;
    bool recursive;
    char path[PATH_MAX];
};

static int is_real_entry(const struct dirent *entry)
{
    return !str_equal(entry->d_name, ".") && !str_equal(entry->d_name, "..");
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int open_child(int dir_fd, const char *name)
{
    return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int walk_level(struct walk *walk, int dir_fd, unsigned depth, struct error *err);

static int walk_entry(struct walk *walk, int dir_fd, const char *name, unsigned depth,
                      struct error *err)
{
    struct walk_entry entry = {.dir_fd = dir_fd, .name = name, .path = walk->path};

    if (fstatat(dir_fd, name, &entry.info, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : err_sys(err, "examine %s", walk->path);

    bool descend = walk->recursive && S_ISDIR(entry.info.st_mode);
    entry.too_deep =
        descend && (depth >= WALK_MAX_DEPTH || strlen(walk->path) + 1 + NAME_MAX >= PATH_MAX);

    int r = walk->visit(walk->context, &entry, err);
    if (r != 0 || !descend)
        return MIN(r, 0);
    if (entry.too_deep)
        return err_set(err, -ENAMETOOLONG, "folders are nested too deeply at %s", walk->path);

    AUTO_CLOSE int child = open_child(dir_fd, name);
    if (child < 0)
        return errno == ENOENT ? 0 : err_sys(err, "open %s", walk->path);
    return walk_level(walk, child, depth + 1, err);
}

static int walk_level(struct walk *walk, int dir_fd, unsigned depth, struct error *err)
{
    AUTO_FREE struct dirent **entries = NULL;
    size_t base = strlen(walk->path);
    int r = 0;

    int count = scandirat(dir_fd, ".", &entries, is_real_entry, by_name);
    if (count < 0 && errno == ENOENT && depth > 1) /* it has just been removed */
        return 0;
    if (count < 0)
        return err_sys(err, "list %s", base ? walk->path : "a folder");

    for (int i = 0; i < count; i++) {
        if (r == 0) {
            snprintf(walk->path + base, sizeof(walk->path) - base, "%s%s", base ? "/" : "",
                     entries[i]->d_name);
            r = walk_entry(walk, dir_fd, entries[i]->d_name, depth, err);
        }
        free(entries[i]);
    }
    return r;
}

int walk_tree(int dir_fd, const char *prefix, walk_fn visit, void *context, struct error *err)
{
    struct walk walk = {.visit = visit, .context = context, .recursive = true};

    snprintf(walk.path, NAME_MAX + 1, "%s", prefix);
    return walk_level(&walk, dir_fd, 1, err);
}

int walk_from(int dir_fd, const char *path, walk_fn visit, void *context, struct error *err)
{
    struct walk walk = {.visit = visit, .context = context, .recursive = true};
    const char *name = basename(path);
    unsigned depth = 1;

    for (const char *at = path; at < name; at++)
        depth += *at == '/';
    path_format(walk.path, "%.*s.", (int)(name - path), path);
    AUTO_CLOSE int parent = open_beneath(dir_fd, walk.path, O_PATH | O_DIRECTORY);
    if (parent < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        return 0;
    if (parent < 0 || path_format(walk.path, "%s", path) < 0)
        return err_sys(err, "open the folder of %s", path);
    return walk_entry(&walk, parent, name, depth, err);
}

int walk_dir(int dir_fd, walk_fn visit, void *context, struct error *err)
{
    struct walk walk = {.visit = visit, .context = context};

    return walk_level(&walk, dir_fd, 1, err);
}

bool walk_is_mount_point(const struct walk_entry *entry)
{
    struct statx info;

    return statx(entry->dir_fd, entry->name, AT_SYMLINK_NOFOLLOW, 0, &info) == 0 &&
           info.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int remove_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    return remove_tree(entry->dir_fd, entry->name, err);
}

int remove_tree(int dir_fd, const char *name, struct error *err)
{
    if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    /* A mount point fails here with EBUSY, before anything on the other side is touched. */
    if (errno == EISDIR && unlinkat(dir_fd, name, AT_REMOVEDIR) == 0)
        return 0;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return err_sys(err, "remove %s", name);

    AUTO_CLOSE int child = open_child(dir_fd, name);
    if (child < 0)
        return err_sys(err, "open %s", name);
    int r = walk_dir(child, remove_entry, NULL, err);
    if (r < 0)
        return r;
    return unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 ? err_sys(err, "remove %s", name) : 0;
}

static int sync_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    bool has_contents = S_ISREG(entry->info.st_mode) || S_ISDIR(entry->info.st_mode);
    AUTO_CLOSE int fd =
        has_contents ? open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK) : -1;

    (void)context;
    return has_contents && fsync(fd) < 0 ? err_sys(err, "write %s to disk", entry->path) : 0;
}

int sync_tree(int dir_fd, struct error *err)
{
    int r = walk_tree(dir_fd, "", sync_entry, NULL, err);
    if (r < 0)
        return r;
    return fsync(dir_fd) < 0 ? err_sys(err, "write a folder to disk") : 0;
}

int link_tree(const char *from, const char *to, struct error *err)
{
    const char *const argv[] = {"cp", "--archive", "--link", "--", from, to, NULL};
    pid_t pid;

    int r = process_start(argv, (const int[]){-1, -1, STDERR_FILENO}, 0, &pid, err);
    if (r < 0)
        return r;
    return process_finish(pid, "cp", err);
}
