#include "client/server_link.h"

#include "wire/control.h"
#include "wire/monitor_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* The server does nothing slow. One that is silent this long has been stopped. */
#define ANSWER_TIMEOUT_S 5

/* By way of the descriptor, because a state folder's path may be longer than a socket's can be. */
static struct sockaddr_un address_of(const struct home *home, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", home->fd, name);
    return address;
}

int home_listen(const struct home *home, const char *name, int type, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = address_of(home, name);

    /* Nobody can connect before listen(), and by then the socket is its owner's alone. */
    unlinkat(home->fd, name, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        fchmodat(home->fd, name, 0600, 0) < 0 || listen(fd, SOMAXCONN) < 0)
        return err_sys(err, "listen on %s/%s", home->path, name);
    return take_fd(&fd);
}

int home_connect(const struct home *home, const char *name, int type, int timeout_s)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = address_of(home, name);
    struct timeval patience = {.tv_sec = timeout_s};

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}

static int ask(const struct home *home, enum control_type question, const struct buffer *body,
               enum control_type expected, struct packet *answer, struct error *err)
{
    AUTO_CLOSE int fd = home_connect(home, SERVER_SOCKET, SOCK_SEQPACKET, ANSWER_TIMEOUT_S);
    int r = -ECONNRESET;

    if (fd >= 0 && packet_send(fd, question, body, NULL, 0) == 0)
        r = control_expect(fd, expected, answer, err);
    if (r == -EAGAIN && answer->type != CONTROL_FAILED)
        return err_set(err, -ETIME, "the server in %s does not answer; restart it", home->path);
    if (r == -ECONNRESET)
        return err_set(err, -ENOTCONN, "no server is running in %s; start one with 'cloche serve'",
                       home->path);
    return r;
}

int server_take(const struct home *home, const struct sandbox_spec *spec, bool *ret_pooled,
                struct limits *ret_limits, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, CONTROL_VERSION);
    sandbox_spec_put(&body, spec);
    int r = ask(home, CONTROL_TAKE, &body, CONTROL_SANDBOX, &answer, err);
    if (r < 0)
        return r;
    if (answer.fd_count != 1)
        return err_set(err, -EPROTO, "the server sent no sandbox");
    *ret_pooled = cursor_u32(&answer.body) != 0;
    *ret_limits = limits_take(&answer.body);
    return take_fd(&answer.fds[0]);
}

int server_status(const struct home *home, json_t **ret_status, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, CONTROL_VERSION);
    int r;
    if (monitor_is_attached())
        r = monitor_ask(MONITOR_STATUS, NULL, &answer, err);
    else
        r = ask(home, CONTROL_STATUS, &body, CONTROL_REPORT, &answer, err);
    if (r < 0)
        return r;
    *ret_status = json_loads(cursor_str(&answer.body), JSON_REJECT_DUPLICATES, NULL);
    return *ret_status ? 0 : err_set(err, -EPROTO, "the server's status is malformed");
}
