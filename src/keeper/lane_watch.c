#include "keeper/lane_watch.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static int reopen(int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return open(path, flags | O_CLOEXEC);
}

int lane_watch_open(struct lane_watch *watch, const int pipes[LANE_COUNT],
                    const uint64_t limits[LANE_COUNT], struct error *err)
{
    AUTO_LANES(fds);
    struct stat info;

    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        if (fstat(pipes[lane], &info) < 0 || !S_ISFIFO(info.st_mode))
            return err_set(err, -EINVAL, "a call's lanes must be pipes");
        fds[lane] = reopen(pipes[lane], O_PATH);
        if (fds[lane] < 0)
            return err_sys(err, "watch a call's pipes");
    }
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        watch->fds[lane] = take_fd(&fds[lane]);
        watch->can_fill[lane] = limits[lane] > PIPE_BUF;
    }
    return 0;
}

void lane_watch_close(struct lane_watch *watch)
{
    lanes_close(&watch->fds);
}

/* What poll() says to a new reader or writer, or 0 if there can be none. */
static short events_as(int watch_fd, int mode)
{
    AUTO_CLOSE int fd = reopen(watch_fd, mode | O_NONBLOCK);
    struct pollfd end = {fd, POLLIN, 0};

    poll(&end, 1, 0);
    return end.revents;
}

static bool has_both_ends(int watch_fd)
{
    return !(events_as(watch_fd, O_RDONLY) & POLLHUP) && !(events_as(watch_fd, O_WRONLY) & POLLERR);
}

bool lane_watch_is_open(const struct lane_watch *watch)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        if (has_both_ends(watch->fds[lane]))
            return true;
    }
    return false;
}

/* A full pipe holds more than this, so a trickle of bytes buys no time. */
static bool is_backed_up(int watch_fd)
{
    AUTO_CLOSE int fd = reopen(watch_fd, O_RDONLY | O_NONBLOCK);
    int bytes;

    return ioctl(fd, FIONREAD, &bytes) == 0 && bytes >= PIPE_BUF;
}

bool lane_watch_awaits_reader(const struct lane_watch *watch)
{
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        int fd = watch->fds[lane];
        if (watch->can_fill[lane] && is_backed_up(fd) && has_both_ends(fd))
            return true;
    }
    return false;
}
