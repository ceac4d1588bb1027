#include "base/paths.h"

#include "base/io.h"

#include <pwd.h>
#include <stdatomic.h>

static _Atomic dev_t home_device;
static _Atomic ino_t home_inode;

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static int locate_home(char path[PATH_MAX])
{
    const char *base = setting("CLOCHE_HOME");

    if (base)
        return path_format(path, "%s", base);
    base = setting("XDG_STATE_HOME");
    if (base)
        return path_format(path, "%s/cloche", base);
    base = setting("HOME");
    if (!base) {
        const struct passwd *account = getpwuid(geteuid());
        base = account ? account->pw_dir : NULL;
    }
    errno = ENOENT;
    return base ? path_format(path, "%s/.local/state/cloche", base) : -1;
}

int home_open(struct home *home, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;

    home->fd = -1;
    if (setting(URL_VARIABLE))
        return err_set(err, -ENOTSUP, "this uses a host's own state folder" NOT_WITH_URL);
    if (locate_home(path) < 0)
        return err_sys(err, "find the state folder (set CLOCHE_HOME)");
    /* A trailing slash would make lstat() look through a link. */
    for (size_t len = strlen(path); len > 1 && path[len - 1] == '/'; len--)
        path[len - 1] = '\0';

    if (lstat(path, &info) < 0 && (make_dirs(path, 0700) < 0 || lstat(path, &info) < 0))
        return err_sys(err, "create the state folder %s", path);
    if (S_ISLNK(info.st_mode))
        return err_set(err, -ELOOP,
                       "the state folder %s is a symbolic link; set CLOCHE_HOME to the real folder",
                       path);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0 || !realpath(path, home->path))
        return err_sys(err, "open the state folder %s", path);
    if (info.st_uid != geteuid())
        return err_set(err, -EPERM,
                       "the state folder %s belongs to another user; set CLOCHE_HOME to your own",
                       path);
    if (info.st_mode & (S_IWGRP | S_IWOTH))
        return err_set(err, -EPERM,
                       "other users can write to the state folder %s; run chmod go-w on it", path);
    home_device = info.st_dev;
    home_inode = info.st_ino;
    home->fd = take_fd(&fd);
    return 0;
}

bool is_state_folder(const struct stat *info)
{
    return info->st_ino == home_inode && info->st_dev == home_device;
}

void home_close(struct home *home)
{
    close_fd(&home->fd);
}

int home_open_dir(const struct home *home, const char *name, struct error *err)
{
    int fd = open_beneath(home->fd, name, O_RDONLY | O_DIRECTORY);

    if (fd < 0 && errno == ENOENT && (mkdirat(home->fd, name, 0700) == 0 || errno == EEXIST))
        fd = open_beneath(home->fd, name, O_RDONLY | O_DIRECTORY);
    return fd < 0 ? err_sys(err, "open %s/%s", home->path, name) : fd;
}

int helper_path(const char *name, char path[PATH_MAX], struct error *err)
{
    char self[PATH_MAX] = {0};

    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
        return err_sys(err, "find the running program");
    char *slash = strrchr(self, '/');
    if (slash)
        *slash = '\0';
    if (path_format(path, "%s/%s", self, name) < 0 || access(path, F_OK) < 0)
        return err_set(err, -ENOENT, "%s/%s is missing; scripts/quickstart builds it", self, name);
    return 0;
}
