#include "client/remote_server.h"

#include "base/paths.h"
#include "base/process.h"
#include "wire/control.h"
#include "wire/remote_link.h"

#include <sys/socket.h>
#include <sys/wait.h>

static bool is_on;
static pid_t helper_pid;
static int link_fd = -1;

bool remote_is_on(void)
{
    return is_on;
}

int remote_check(struct error *err)
{
    bool has_url = *(getenv(URL_VARIABLE) ?: ""), has_key = *(getenv(KEY_VARIABLE) ?: "");

    is_on = has_url || has_key;
    if (has_url && !has_key)
        return err_set(err, -EINVAL,
                       URL_VARIABLE " is set, but " KEY_VARIABLE " is not; set it to a key from "
                                    "'cloche key create' on the server, or unset " URL_VARIABLE
                                    " to work on this host");
    if (has_key && !has_url)
        return err_set(err, -EINVAL,
                       KEY_VARIABLE
                       " is set, but " URL_VARIABLE " is not; set it to the server's "
                       "address, like https://cloche.example.com, or unset " KEY_VARIABLE
                       " to work on this host");
    return 0;
}

int remote_refuse(const char *what, struct error *err)
{
    return err_set(err, -ENOTSUP, "%s" NOT_WITH_URL, what);
}

int remote_start(struct error *err)
{
    AUTO(close_pair) int link[2] = {-1, -1};
    AUTO_PACKET struct packet answer = {0};
    char path[PATH_MAX];

    int r = helper_path("cloche-remote", path, err);
    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return err_sys(err, "create a socket");
    /* Ctrl-C is for the command, which may still have something to tell the server. */
    r = process_start((const char *const[]){path, NULL}, (const int[]){link[1], -1, STDERR_FILENO},
                      PROCESS_DETACH, &helper_pid, err);
    if (r < 0)
        return r;
    close_fd(&link[1]);
    r = control_expect(link[0], CONTROL_READY, &answer, err);
    if (r == -ECONNRESET)
        return err_set(err, -EIO, "%s ended as it started", path);
    if (r < 0)
        return r;
    return take_fd(&link[0]);
}

int remote_start_link(struct error *err)
{
    int fd = remote_start(err);
    if (fd < 0)
        return fd;
    link_fd = fd;
    monitor_attach(fd, "");
    return fd;
}

/* The link stays open, because other threads may still try to use it. */
void remote_await_end(void)
{
    if (link_fd >= 0)
        shutdown(link_fd, SHUT_WR);
    if (helper_pid > 0)
        TEMP_FAILURE_RETRY(waitpid(helper_pid, NULL, 0));
}
