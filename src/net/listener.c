#include "net/listener.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/json.h"
#include "base/thread.h"
#include "net/connections.h"
#include "net/signed_request.h"
#include "wire/node.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#define ACCEPT_RETRY_US 100000
#define HEAD_MS 10000 /* in all: from the connection, or from the first byte of a later request */
/* Longer than the SDKs keep a connection that they are not using. */
#define IDLE_MS (5 * 60 * 1000)
#define LINGER_MS 10000
#define WRONG_METHOD EBADRQC /* which has been answered already */

struct visitor {
    int fd;
    const struct listener *listener;
    struct connection *connection;
};

int listener_open(const char *text, struct target *bound, struct error *err)
{
    const char *colon = strrchr(text, ':');
    bool any_port = colon && str_equal(colon, ":0");
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } where = {0};
    struct target target;

    if (!target_parse(text, any_port ? (size_t)(colon - text) : strlen(text), &target) ||
        !(target.port || any_port) ||
        !(target.host.is_address ||
          (str_equal(target.host.name, "localhost") && host_parse("127.0.0.1", 9, &target.host))))
        return err_set(err, -EINVAL, "--listen: write ADDRESS:PORT, like 127.0.0.1:7070, not '%s'",
                       text);
    bool v4 = address_is_v4(&target.host.address);
    socklen_t len = v4 ? sizeof(where.v4) : sizeof(where.v6);
    where.any.sa_family = v4 ? AF_INET : AF_INET6;
    where.v4.sin_port = htons(target.port);
    memcpy(v4 ? (void *)&where.v4.sin_addr : &where.v6.sin6_addr,
           target.host.address.bytes + (v4 ? 12 : 0), v4 ? 4 : 16);

    AUTO_CLOSE int fd = socket(where.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        keep_through_nat(fd) < 0 || bind(fd, &where.any, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &where.any, &len) < 0)
        return err_sys(err, "--listen %s", text);

    target.port = ntohs(where.v4.sin_port);
    *bound = target;
    return take_fd(&fd);
}

/* Closing on a body that is still coming would reset the connection, and lose the response. */
static void linger(struct http_link *link)
{
    struct cursor part;

    link->deadline_ms = clock_ms() + LINGER_MS;
    while (!link->owes_continue && http_link_read(link, &part) > 0)
        continue;
}

static void refuse_plain_http(int fd)
{
    AUTO(http_link_done) struct http_link link;

    if (!http_link_init(&link, fd, HTTP_REQUESTS))
        return;
    link.deadline_ms = clock_ms() + HEAD_MS;
    if (http_link_read_head(&link) < 0)
        return;
    http_link_refuse_with(&link, 400, "this port speaks HTTPS; begin the URL with https://",
                          link.in_body ? "" : "Connection: close\r\n");
    linger(&link);
}

/* Takes `fd`, and returns a socket for the plain bytes, or a negative number. */
static int end_tls(const struct listener *listener, int fd)
{
    struct error ignored; /* a health check connects, and says nothing */
    char first = 0;

    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, HEAD_MS)) <= 0 ||
        recv(fd, &first, 1, MSG_PEEK | MSG_DONTWAIT) <= 0) {
        close(fd);
        return -1;
    }
    if (first < 'A' || first > 'Z') /* no record of TLS begins as a method does */
        return tls_start(listener->tls, fd, listener->peer_name, &ignored);
    refuse_plain_http(fd);
    return -1;
}

static void *serve_visitor(void *argument)
{
    AUTO_FREE struct visitor *visitor = argument;
    const struct listener *listener = visitor->listener;

    connections_adopt(visitor->connection);
    int fd = listener->tls ? end_tls(listener, visitor->fd) : visitor->fd;
    if (fd >= 0)
        listener->serve(fd);
    connections_remove(visitor->connection);
    return NULL;
}

static void turn_away(int fd)
{
    AUTO(http_link_done) struct http_link link;
    char request[16 * KIB]; /* which, if left unread, would reset the connection */

    if (http_link_init(&link, fd, HTTP_REQUESTS) && (read(fd, request, sizeof(request)) != 0)) {
        link.timeout_ms = 0;
        http_link_refuse(
            &link, 429,
            "the server is short of threads or open files for more connections; try again");
    }
}

void listener_admit(const struct listener *listener)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0) {
        usleep(errno == EAGAIN ? 0 : ACCEPT_RETRY_US);
        return;
    }
    struct connection *connection = connections_add(fd);
    struct visitor *visitor = connection ? malloc(sizeof(*visitor)) : NULL;
    if (visitor)
        *visitor = (struct visitor){fd, listener, connection};
    if (visitor && thread_start(serve_visitor, visitor))
        return;
    if (connection)
        connections_remove(connection);
    free(visitor);
    if (listener->tls) /* saying why would take a handshake */
        close(fd);
    else
        turn_away(fd);
}

unsigned listener_status(int code)
{
    static const int statuses[][2] = {
        {EINVAL, 400},      {ERANGE, 400}, {E2BIG, 400},        {ENOTSUP, 400}, {ENOKEY, 401},
        {EPERM, 403},       {ENOENT, 404}, {ESRCH, 404},        {EBUSY, 409},   {EFBIG, 413},
        {EMEDIUMTYPE, 415}, {EXDEV, 421},  {EAGAIN, 429},       {EMFILE, 429},  {ENOSYS, 501},
        {EHOSTDOWN, 502},   {ECOMM, 503},  {WRONG_METHOD, 405}, {ENOSPC, 507},
    };

    for (size_t i = 0; i < ARRAY_LEN(statuses); i++) {
        if (statuses[i][0] == -code)
            return (unsigned)statuses[i][1];
    }
    return 500;
}

static bool await_next_request(const struct http_link *link)
{
    return link->used < link->in.len ||
           TEMP_FAILURE_RETRY(poll(&(struct pollfd){link->fd, POLLIN, 0}, 1, IDLE_MS)) > 0;
}

static int read_head(struct http_link *link)
{
    link->timeout_ms = IDLE_MS;
    link->deadline_ms = clock_ms() + HEAD_MS;
    int r = http_link_read_head(link);
    if (r == -EBADMSG)
        http_link_refuse(link, 400, link->reader.problem ?: "the request is malformed");
    link->deadline_ms = 0;
    return r;
}

static void refuse(struct http_link *link, int code, const struct error *err)
{
    AUTO_BUFFER struct buffer headers = {0};

    if (code == -EXDEV)
        buffer_printf(&headers, NODE_MOVED_HEADER ": 1\r\n");
    if (code == -EINPROGRESS)
        buffer_printf(&headers, "Should-Retry: false\r\n");
    if (signed_request_is(&link->reader.head))
        signed_request_put_headers(&headers);
    link->deadline_ms = clock_ms() + LINGER_MS;
    http_link_refuse_with(link, listener_status(code), err->text, buffer_text(&headers) ?: "");
}

int listener_refuse_method(struct http_link *link, const char *allowed, struct error *err)
{
    char header[128];

    snprintf(header, sizeof(header), "Allow: %.100s\r\n", allowed);
    int r = err_set(err, -WRONG_METHOD, "this path takes %s, and not %.20s", allowed,
                    link->reader.head.method);
    link->deadline_ms = clock_ms() + LINGER_MS;
    http_link_refuse_with(link, listener_status(r), err->text, header);
    return r;
}

void listener_serve_requests(struct http_link *link, int fd,
                             int (*handle)(void *context, struct error *err), void *context,
                             void (*note)(const struct http_head *request, unsigned status,
                                          const char *problem))
{
    struct error err;

    for (bool more = http_link_init(link, fd, HTTP_REQUESTS); more && read_head(link) == 0;
         more = http_link_can_go_on(link) && await_next_request(link)) {
        connections_wait();
        int r = handle(context, &err);
        connections_wait();
        if (r < 0 && r != -WRONG_METHOD)
            refuse(link, r, &err);
        if (note)
            note(&link->reader.head, listener_status(r), r < 0 ? err.text : NULL);
        if (link->in_body) {
            linger(link);
            break;
        }
    }
    http_link_done(link);
}
