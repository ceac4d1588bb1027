#include "client/draft.h"

#include "base/io.h"

int draft_open(struct draft *draft, int dir_fd, struct error *err)
{
    *draft = (struct draft){.fd = -1, .dir_fd = dir_fd};
    char *random_part = stpcpy(draft->temporary, ".cloche-");
    if (random_hex(random_part, sizeof(draft->temporary) - strlen(draft->temporary)) < 0)
        return err_sys(err, "draw a name");

    bool can_link = access("/proc/self/fd", F_OK) == 0; /* a confined process may lack it */
    if (can_link)
        draft->fd = openat(dir_fd, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (!can_link || (draft->fd < 0 && errno == EOPNOTSUPP)) {
        draft->fd = openat(dir_fd, draft->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        draft->is_named = draft->fd >= 0;
    }
    return draft->fd < 0 ? err_sys(err, "create") : 0;
}

static int link_as(const struct draft *draft, const char *name)
{
    char self[32];

    snprintf(self, sizeof(self), "/proc/self/fd/%d", draft->fd);
    return linkat(AT_FDCWD, self, draft->dir_fd, name, AT_SYMLINK_FOLLOW);
}

/* An older file is replaced by rename, so that its other hard links keep their contents. */
int draft_publish(struct draft *draft, const char *name, struct error *err)
{
    if (!draft->is_named) {
        if (link_as(draft, name) == 0)
            return 0;
        if (errno != EEXIST || link_as(draft, draft->temporary) < 0)
            return err_sys(err, "store");
        draft->is_named = true;
    }
    /* A network file system reports a failed write only here. */
    if (close(take_fd(&draft->fd)) < 0)
        return err_sys(err, "store");
    if (renameat(draft->dir_fd, draft->temporary, draft->dir_fd, name) < 0)
        return err_sys(err, "store");
    draft->is_named = false;
    return 0;
}

void draft_done(struct draft *draft)
{
    if (draft->is_named)
        unlinkat(draft->dir_fd, draft->temporary, 0);
    draft->is_named = false;
    close_fd(&draft->fd);
}

bool draft_is_still(int dir_fd, const char *name, const struct stat *written)
{
    struct stat now;

    return fstatat(dir_fd, name, &now, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(written->st_mode) &&
           now.st_ino == written->st_ino && now.st_size == written->st_size &&
           now.st_mtim.tv_sec == written->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == written->st_mtim.tv_nsec;
}
