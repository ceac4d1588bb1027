#include "gateway/dialer.h"

#include "base/io.h"
#include "base/packet.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

static int dialer_fd = -1;

/* By way of a descriptor, because the path may be longer than a socket's can be. */
static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    AUTO_CLOSE int file = open(path, O_PATH | O_CLOEXEC);
    if (file < 0)
        return -1;
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}

/* Any packet is a request. An answer's type is 0, with the socket, or an errno. */
static void serve(int gateway_fd, const char *path)
{
    char ignored;

    prctl(PR_SET_NAME, "cloche-dialer");
    while (TEMP_FAILURE_RETRY(read(gateway_fd, &ignored, 1)) > 0) {
        AUTO_CLOSE int fd = connect_to(path);
        if (packet_send(gateway_fd, fd < 0 ? (uint32_t)errno : 0, NULL, &fd, fd >= 0) < 0)
            return;
    }
}

int dialer_start(const char *path, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "fork");
    if (pid == 0) {
        close_fd(&ends[0]);
        serve(ends[1], path);
        _exit(EXIT_SUCCESS);
    }
    dialer_fd = take_fd(&ends[0]);
    return 0;
}

int dialer_connect(void)
{
    AUTO_PACKET struct packet answer = {0};

    if (packet_send(dialer_fd, 0, NULL, NULL, 0) < 0 || packet_receive(dialer_fd, &answer) < 0)
        return -1;
    if (answer.fd_count == 1)
        return take_fd(&answer.fds[0]);
    errno = answer.type ? (int)answer.type : EMFILE;
    return -1;
}
