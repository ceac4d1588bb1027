#include "cluster/unpacking.h"

#include "base/io.h"
#include "base/walk.h"
#include "template/store.h"
#include "tiers/host_program.h"
#include "wire/unpack.h"

#include <sys/socket.h>
#include <sys/wait.h>

#define PATIENCE_S 600 /* with an unpacker that takes nothing more, or does not end */
#define STAND_IN_FOR_ROOT (JAIL_FIRST_ID + UNPACK_HOST_ID)

static int start_jail(struct unpacking *unpacking, int stream_fd, int log_fd, struct error *err)
{
    struct unpacker_jail jail;

    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0)
        return err_sys(err, "open /dev/null");
    int r = host_program_unpacker(unpacking->folder, &jail, err);
    if (r < 0)
        return r;

    jail.spec.argv = (const char *const[]){"/" UNPACK_PROGRAM, "restore", NULL};
    jail.spec.channel_fd = nothing;
    jail.spec.log_fd = log_fd;
    jail.spec.more_fds = &stream_fd;
    jail.spec.more_fd_count = 1;
    return jail_start(&unpacking->jail, &jail.spec, err);
}

int unpacking_begin(struct unpacking *unpacking, const char *folder, struct error *err)
{
    const struct timeval patience = {PATIENCE_S, 0};
    AUTO(close_pair) int stream[2] = {-1, -1};
    AUTO(close_pair) int log[2] = {-1, -1};

    if (mkdir(folder, 0755) < 0 || chown(folder, STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT) < 0)
        return err_sys(err, "create %s", folder);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0 ||
        setsockopt(stream[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
        return err_sys(err, "create the unpacker's streams");

    unpacking->folder = folder;
    unpacking->stream_fd = take_fd(&stream[0]);
    unpacking->log_fd = take_fd(&log[0]);
    return start_jail(unpacking, stream[1], log[1], err);
}

/* Once this has succeeded, no process of the jail is left to change the folder. */
static int await_end(struct unpacking *unpacking, struct error *err)
{
    char words[512] = "";
    siginfo_t end = {0};

    close_fd(&unpacking->stream_fd);
    if (!jail_wait(&unpacking->jail, PATIENCE_S * 1000))
        return err_set(err, -ETIMEDOUT, UNPACK_PROGRAM " did not finish");
    if (waitid(P_PIDFD, (id_t)unpacking->jail.pidfd, &end, WEXITED) < 0)
        return err_sys(err, "wait for " UNPACK_PROGRAM);
    close_fd(&unpacking->jail.pidfd);
    if (end.si_code == CLD_EXITED && end.si_status == 0)
        return 0;
    if (read(unpacking->log_fd, words, sizeof(words) - 1) <= 0)
        return err_set(err, -EIO, UNPACK_PROGRAM " failed with status %d", end.si_status);
    return err_set(err, -EIO, "%.*s", (int)strcspn(words, "\n"), words);
}

int unpacking_write(struct unpacking *unpacking, const struct buffer *part, struct error *err)
{
    for (size_t sent = 0; sent < part->len;) {
        ssize_t n = TEMP_FAILURE_RETRY(
            send(unpacking->stream_fd, part->data + sent, part->len - sent, MSG_NOSIGNAL));
        if (n < 0 && errno == EAGAIN)
            return err_set(err, -ETIMEDOUT, UNPACK_PROGRAM " has stopped reading");
        if (n < 0) {
            int r = await_end(unpacking, err);
            return r < 0 ? r : err_set(err, -EIO, UNPACK_PROGRAM " ended early");
        }
        sent += (size_t)n;
    }
    return 0;
}

/* For what the host itself reads or runs. What was root's where it was packed is so again. */
static int give_to_host(int dir_fd, const char *name, const struct stat *info, struct error *err)
{
    uid_t uid = info->st_uid == STAND_IN_FOR_ROOT ? 0 : info->st_uid;
    gid_t gid = info->st_gid == STAND_IN_FOR_ROOT ? 0 : info->st_gid;

    if (fchmodat(dir_fd, name, info->st_mode & ACCESSPERMS, 0) < 0 ||
        fchownat(dir_fd, name, uid, gid, AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "set the mode and the owner of %s", name);
    return 0;
}

static int refuse(const struct walk_entry *entry, struct error *err)
{
    return err_set(err, -EBADMSG, "%.200s is not something that such an archive can hold",
                   entry->path);
}

static int check_in_files(void *unused, const struct walk_entry *entry, struct error *err)
{
    (void)unused;
    if (!S_ISREG(entry->info.st_mode) && !S_ISDIR(entry->info.st_mode))
        return refuse(entry, err);
    return give_to_host(entry->dir_fd, entry->name, &entry->info, err);
}

static int check_in_image(void *kind, const struct walk_entry *entry, struct error *err)
{
    const mode_t mode = entry->info.st_mode;
    bool is_whiteout =
        *(enum archive_kind *)kind == ARCHIVE_LAYER && stack_is_whiteout(&entry->info);

    /* The host never follows a link there, and all there has a jail's ids. */
    if (str_starts(entry->path, "rootfs/"))
        return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || is_whiteout ? 0
                                                                              : refuse(entry, err);
    if (str_equal(entry->path, "rootfs"))
        return S_ISDIR(mode) ? 0 : refuse(entry, err);

    /* A second name could be in rootfs/, and would become root's with it. */
    if (!S_ISREG(mode) || entry->info.st_nlink > 1 ||
        (!str_equal(entry->path, IMAGE_MANIFEST) && !str_equal(entry->path, IMAGE_WARM_UP_ENV)))
        return refuse(entry, err);
    return give_to_host(entry->dir_fd, entry->name, &entry->info, err);
}

int unpacking_finish(struct unpacking *unpacking, enum archive_kind kind, struct error *err)
{
    struct stat top = {.st_mode = 0700};

    int r = await_end(unpacking, err);
    if (r < 0)
        return r;

    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, unpacking->folder);
    /* An image's folder is root's alone, whatever the archive says. */
    if (fd < 0 || (kind == ARCHIVE_FILES && fstat(fd, &top) < 0))
        return err_sys(err, "open %s", unpacking->folder);
    r = give_to_host(fd, ".", &top, err);
    if (r < 0)
        return r;
    return walk_tree(fd, "", kind == ARCHIVE_FILES ? check_in_files : check_in_image, &kind, err);
}

void unpacking_done(struct unpacking *unpacking)
{
    jail_destroy(&unpacking->jail);
    close_fd(&unpacking->stream_fd);
    close_fd(&unpacking->log_fd);
}
