#include "guest/envd/handover.h"

#include "base/io.h"
#include "base/walk.h"
#include "guest/envd/layer_transfer.h"
#include "wire/file_capabilities.h"

#include <ctype.h>
#include <pthread.h>
#include <sys/xattr.h>

#define CELL_NOTE "/run/cloche-cell"

struct handover {
    const struct user *user;
    struct timespec last_look, first_cell;
    uid_t stranger;      /* the latest id that had no account, or 0 */
    char path[PATH_MAX]; /* as the sandbox sees it */
};

static bool has_changed_since(const struct stat *info, struct timespec time)
{
    return info->st_ctim.tv_sec != time.tv_sec ? info->st_ctim.tv_sec > time.tv_sec
                                               : info->st_ctim.tv_nsec >= time.tv_nsec;
}

/* sudo, sshd and their like refuse files that are not root's. */
static bool is_systems(const char *path)
{
    static const char *const folders[] = {"/bin",  "/boot", "/dev",  "/etc", "/lib",
                                          "/root", "/run",  "/sbin", "/usr", "/var"};

    if (path_is_within(path, "/usr/local") || path_is_within(path, "/var/tmp") ||
        path_is_within(path, "/dev/shm"))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        if (path_is_within(path, folders[i]))
            return true;
    }
    return false;
}

/* chown would clear them. */
static bool has_capabilities(const char *path, const struct stat *info)
{
    return S_ISREG(info->st_mode) && info->st_mode & S_IXUSR &&
           lgetxattr(path, FILE_CAPABILITIES_ATTRIBUTE, NULL, 0) >= 0;
}

static bool is_cells(struct handover *handover, const struct stat *info)
{
    /* A device is the overlay's mark for a removed file. chown would clear a program's bits. */
    if (info->st_uid == handover->user->uid || S_ISCHR(info->st_mode) ||
        (S_ISREG(info->st_mode) && info->st_mode & (S_ISUID | S_ISGID)))
        return false;
    if (info->st_uid == 0 && info->st_gid == handover->user->gid)
        return true;
    if (!has_changed_since(info, handover->first_cell))
        return false;
    /* When root unpacks an archive, files get the owners that it names: root, or a stranger. */
    if (info->st_uid == 0 || info->st_uid == handover->stranger)
        return true;
    if (!isdigit((unsigned char)user_name(info->st_uid).text[0]))
        return false;
    handover->stranger = info->st_uid;
    return true;
}

/* Takes `fd`. It is not walk_tree(), which would examine each of a project's 100,000 files: here
 * only a folder that has changed has its entries examined. */
static void visit(struct handover *handover, int fd, unsigned depth)
{
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    size_t len = strlen(handover->path);
    struct stat info;

    if (!folder) {
        close_fd(&fd);
        return;
    }
    bool has_changed = fstat(fd, &info) == 0 && has_changed_since(&info, handover->last_look);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        if (str_equal(name, ".") || str_equal(name, "..") || len + 1 + strlen(name) >= PATH_MAX)
            continue;
        snprintf(handover->path + len, PATH_MAX - len, "/%s", name);
        bool is_left = is_systems(handover->path);
        if (has_changed && !is_left && fstatat(fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            is_cells(handover, &info) && !has_capabilities(handover->path, &info) &&
            lchown(handover->path, handover->user->uid, handover->user->gid) < 0)
            continue;
        if (entry->d_type == DT_DIR && depth < WALK_MAX_DEPTH &&
            (!is_left || str_equal(handover->path, "/usr")))
            visit(handover, openat(fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                  depth + 1);
    }
    closedir(folder);
}

void handover_cell_files(const struct guest *guest)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct handover handover;
    struct stat note;

    pthread_mutex_lock(&lock);
    if (guest->user.uid != 0 && stat(CELL_NOTE, &note) == 0 && unlink(CELL_NOTE) == 0) {
        handover.user = &guest->user;
        handover.stranger = 0;
        handover.first_cell = note.st_mtim;
        for (size_t i = 0; i < SCRATCH_PART_COUNT; i++) {
            path_format(handover.path, "%s", scratch_parts[i][1]);
            visit(&handover, open_dir_at(guest->scratch_fd, scratch_parts[i][0]), 0);
        }
        /* A time from the files' own clock, and from before this look began. */
        handover.last_look = note.st_ctim;
    }
    pthread_mutex_unlock(&lock);
}
