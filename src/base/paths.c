#include "base/paths.h"

#include "base/io.h"

#include <pwd.h>
#include <stdatomic.h>

/* The state folder, and the temporary one. */
static struct {
    _Atomic dev_t device;
    _Atomic ino_t inode;
} own_folders[2];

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

static void note_own_folder(bool is_temporary, const struct stat *info)
{
    own_folders[is_temporary].device = info->st_dev;
    own_folders[is_temporary].inode = info->st_ino;
}

static int open_private(struct home *home, char path[PATH_MAX], struct error *err)
{
    const char *what = home->is_temporary ? "the temporary folder" : "the state folder";
    const char *variable = home->is_temporary ? "TMPDIR" : "CLOCHE_HOME";
    struct stat info;

    /* A trailing slash would make lstat() look through a link. */
    for (size_t len = strlen(path); len > 1 && path[len - 1] == '/'; len--)
        path[len - 1] = '\0';

    if (lstat(path, &info) < 0 && (make_dirs(path, 0700) < 0 || lstat(path, &info) < 0))
        return err_sys(err, "create %s %s", what, path);
    if (S_ISLNK(info.st_mode))
        return err_set(err, -ELOOP, "%s %s is a symbolic link; set %s to the real folder", what,
                       path, variable);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0 || !realpath(path, home->path))
        return err_sys(err, "open %s %s", what, path);
    if (info.st_uid != geteuid())
        return err_set(err, -EPERM, "%s %s belongs to another user; set %s to your own", what, path,
                       variable);
    if (info.st_mode & (S_IWGRP | S_IWOTH))
        return err_set(err, -EPERM, "other users can write to %s %s; run chmod go-w on it", what,
                       path);
    note_own_folder(home->is_temporary, &info);
    home->fd = take_fd(&fd);
    return 0;
}

int home_open(struct home *home, struct error *err)
{
    char path[PATH_MAX];

    home->fd = -1;
    home->is_temporary = false;
    if (setting(URL_VARIABLE))
        return err_set(err, -ENOTSUP, "this uses a host's own state folder" NOT_WITH_URL);
    if (locate_home(path) < 0)
        return err_sys(err, "find the state folder (set CLOCHE_HOME)");
    return open_private(home, path, err);
}

int home_open_temporary(struct home *home, struct error *err)
{
    /* /tmp is often in memory, and a project may be large. */
    const char *base = setting("TMPDIR") ?: access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    char path[PATH_MAX];

    home->fd = -1;
    home->is_temporary = true;
    if (path_format(path, "%s/cloche-%u", base, geteuid()) < 0)
        return err_sys(err, "name a folder in $TMPDIR");
    return open_private(home, path, err);
}

void home_note_unused(void)
{
    char path[PATH_MAX];
    struct stat info;

    if (locate_home(path) == 0 && stat(path, &info) == 0)
        note_own_folder(false, &info);
}

bool is_state_folder(const struct stat *info)
{
    for (size_t i = 0; i < ARRAY_LEN(own_folders); i++) {
        if (info->st_ino == own_folders[i].inode && info->st_dev == own_folders[i].device)
            return true;
    }
    return false;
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
