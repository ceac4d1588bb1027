#include "server/api_spawn.h"

#include "base/paths.h"
#include "base/process.h"
#include "wire/control.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

int api_start(struct api_process *process, const json_t *settings, struct error *err)
{
    AUTO_FREE char *text = json_dumps(settings, JSON_COMPACT);
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO_PACKET struct packet answer = {0};
    char program[PATH_MAX], port[16];

    *process = (struct api_process){.fd = -1};
    if (!text || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return err_sys(err, "prepare for cloche-api");
    int r = helper_path("cloche-api", program, err)
                ?: process_start((const char *const[]){program, text, NULL},
                                 (const int[]){link[1], -1, STDERR_FILENO}, PROCESS_DETACH,
                                 &process->pid, err);
    if (r < 0)
        return r;
    close_fd(&link[1]);
    process->fd = take_fd(&link[0]);
    r = control_expect(process->fd, CONTROL_READY, &answer, err);
    if (r < 0)
        return r == -ECONNRESET ? err_set(err, r, "cloche-api did not start") : r;
    process->port = cursor_u32(&answer.body);
    snprintf(port, sizeof(port), "%u", process->port);
    return setenv(API_PORT_VARIABLE, port, true) < 0 ? err_sys(err, "note the API's port") : 0;
}

void api_stop(struct api_process *process)
{
    /* One that has hung up may have been reaped, and its number may be another's. */
    if (process->fd >= 0 && poll(&(struct pollfd){.fd = process->fd}, 1, 0) == 0 &&
        kill(process->pid, SIGTERM) == 0)
        waitpid(process->pid, NULL, 0);
    close_fd(&process->fd);
}
