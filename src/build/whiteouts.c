/* Both trees are hostile. No step here follows a link, and no process is left that can write. */
#include "build/whiteouts.h"

#include "base/io.h"
#include "base/walk.h"
#include "template/stack.h"

#include <sys/xattr.h>

#define OVERLAY_PREFIX "user.overlay."
#define NAMES_MAX_BYTES (4 * KIB)

struct level {
    int upper_fd, lower_fd;
    bool is_opaque; /* it is, or one above it is */
    unsigned depth;
};

static int strip_attributes(int fd)
{
    char names[NAMES_MAX_BYTES];

    ssize_t len = flistxattr(fd, names, sizeof(names));
    if (len < 0)
        return errno == ENOTSUP ? 0 : -1;
    for (ssize_t at = 0; at < len; at += (ssize_t)strlen(names + at) + 1) {
        if (str_starts(names + at, OVERLAY_PREFIX) && fremovexattr(fd, names + at) < 0)
            return -1;
    }
    return 0;
}

static bool is_alike(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_uid == b->st_uid && a->st_gid == b->st_gid;
}

static bool is_same_empty_file(const struct stat *a, const struct stat *b)
{
    return is_alike(a, b) && a->st_size == 0 && b->st_size == 0 && a->st_nlink == 1 &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static int hide(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct level *level = context;

    if (mknodat(level->upper_fd, entry->name, S_IFCHR, 0) < 0 && errno != EEXIST)
        return err_sys(err, "hide %s", entry->name);
    return 0;
}

static int settle_level(struct level *level, struct error *err);

/* `beneath` is all zeros if nothing is. */
static int settle_folder(const struct level *parent, const struct walk_entry *entry,
                         const struct stat *beneath, struct error *err)
{
    const int flags = O_RDONLY | O_DIRECTORY;
    bool merges = S_ISDIR(beneath->st_mode);
    AUTO_CLOSE int upper = open_beneath(entry->dir_fd, entry->name, flags);
    AUTO_CLOSE int lower = merges ? open_beneath(parent->lower_fd, entry->name, flags) : -1;
    struct level level = {upper, lower, parent->is_opaque, parent->depth + 1};
    char opaque = 0;

    if (upper < 0 || (merges && lower < 0))
        return err_sys(err, "open %s", entry->name);
    if (level.depth > WALK_MAX_DEPTH)
        return err_set(err, -ENAMETOOLONG, "folders are nested too deeply at %s", entry->name);
    if (fgetxattr(upper, OVERLAY_PREFIX "opaque", &opaque, 1) < 0 && errno != ENODATA &&
        errno != ENOTSUP)
        return err_sys(err, "examine %s", entry->name);
    level.is_opaque |= opaque == 'y';
    int r = settle_level(&level, err);
    if (r < 0)
        return r;
    if (is_alike(&entry->info, beneath) && unlinkat(entry->dir_fd, entry->name, AT_REMOVEDIR) == 0)
        return 0;
    /* Adding and removing names here has changed its time. */
    if (futimens(upper, (const struct timespec[]){entry->info.st_atim, entry->info.st_mtim}) < 0)
        return err_sys(err, "set the time of %s", entry->name);
    return 0;
}

static int settle_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct level *level = context;
    const struct stat *info = &entry->info;
    struct stat beneath = {0};

    if (level->lower_fd >= 0 &&
        fstatat(level->lower_fd, entry->name, &beneath, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return err_sys(err, "examine %s", entry->name);
    if (S_ISDIR(info->st_mode))
        return settle_folder(level, entry, &beneath, err);
    if ((stack_is_whiteout(info) && !beneath.st_mode) ||
        (S_ISREG(info->st_mode) && is_same_empty_file(info, &beneath)))
        return remove_tree(entry->dir_fd, entry->name, err);
    if (!S_ISREG(info->st_mode))
        return 0;

    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    return fd < 0 || strip_attributes(fd) < 0 ? err_sys(err, "seal %s", entry->name) : 0;
}

static int settle_level(struct level *level, struct error *err)
{
    if (strip_attributes(level->upper_fd) < 0)
        return err_sys(err, "seal a folder");
    int r =
        level->is_opaque && level->lower_fd >= 0 ? walk_dir(level->lower_fd, hide, level, err) : 0;
    if (r < 0)
        return r;
    return walk_dir(level->upper_fd, settle_entry, level, err);
}

int whiteouts_settle(int upper_fd, int lower_fd, struct error *err)
{
    return settle_level(&(struct level){upper_fd, lower_fd, false, 0}, err);
}
