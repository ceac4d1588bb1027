#include "server/export_spawn.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/paths.h"
#include "base/process.h"
#include "wire/control.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define STOP_MS 3000

static int start(struct exports *exports, const char *option, const char *url, struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO_PACKET struct packet ready = {0};
    char program[PATH_MAX];
    pid_t pid;

    int r = helper_path("cloche-export", program, err);
    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return err_sys(err, "prepare for cloche-export");
    r = process_start((const char *const[]){program, option, url, NULL},
                      (const int[]){link[1], -1, STDERR_FILENO}, PROCESS_DETACH, &pid, err);
    if (r < 0)
        return r;
    close_fd(&link[1]);
    int pidfd = pidfd_open(pid, 0);
    if (pidfd < 0)
        return err_sys(err, "watch cloche-export");
    __auto_type process = &exports->processes[exports->count++];
    process->pidfd = pidfd;
    process->link_fd = take_fd(&link[0]);
    r = control_expect(process->link_fd, CONTROL_READY, &ready, err);
    return r == -ECONNRESET ? err_set(err, r, "cloche-export did not start") : r;
}

int exports_start(struct exports *exports, const char *const urls[EXPORT_KIND_COUNT],
                  struct error *err)
{
    static const char *const options[EXPORT_KIND_COUNT] = {
        [EXPORT_OTLP] = "--otlp",
        [EXPORT_WEBHOOK] = "--approval-webhook",
    };

    for (size_t i = 0; i < EXPORT_KIND_COUNT; i++) {
        int r = urls[i] ? start(exports, options[i], urls[i], err) : 0;
        if (r < 0)
            return err_wrap(err, r, "%s", options[i]);
    }
    return 0;
}

void exports_stop(struct exports *exports)
{
    uint64_t deadline = clock_ms() + STOP_MS;

    for (size_t i = 0; i < exports->count; i++)
        close_fd(&exports->processes[i].link_fd);
    for (size_t i = 0; i < exports->count; i++) {
        int *pidfd = &exports->processes[i].pidfd;
        siginfo_t ending;

        poll(&(struct pollfd){*pidfd, POLLIN, 0}, 1, poll_timeout(deadline));
        if (pidfd_send_signal(*pidfd, SIGKILL, NULL, 0) == 0)
            TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)*pidfd, &ending, WEXITED));
        close_fd(pidfd);
    }
    exports->count = 0;
}
