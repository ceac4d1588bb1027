/* cloche-api: the HTTP API, and the records of long-lived sandboxes.
 *
 *     SDK, or cloche ── cloche-api ─┬─ cloche serve    for a new sandbox, from its pools
 *                                   └─ cloche-keeper   for all else; it outlives them both
 *
 * `cloche serve` starts it, with its settings as JSON. It answers on standard input, a socket, with
 * CONTROL_READY and its TCP port or with CONTROL_FAILED, and dies with its parent.
 */
#include "api/db.h"
#include "api/front.h"
#include "api/record.h"
#include "api/recovery.h"
#include "base/process.h"
#include "base/thread.h"
#include "policy/target.h"
#include "sandbox/control.h"
#include "sandbox/server_link.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#define CONNECTIONS_LIMIT 2048 /* over TCP; the operator can have some more */
#define OPERATOR_CONNECTIONS 256
#define ACCEPT_RETRY_US 100000

struct api api;

struct visitor {
    int fd;
    bool is_operator;
};

static int listen_on(const char *text, struct error *err)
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
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &where.any, len) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &where.any, &len) < 0)
        return err_sys(err, "--listen %s", text);

    api.port = target.port = ntohs(where.v4.sin_port);
    if (str_equal(target.host.name, v4 ? "0.0.0.0" : "::"))
        snprintf(target.host.name, sizeof(target.host.name), v4 ? "127.0.0.1" : "::1");
    snprintf(api.address, sizeof(api.address), "%.63s", target_format(&target).text);
    return take_fd(&fd);
}

static void *serve_visitor(void *argument)
{
    AUTO_FREE struct visitor *visitor = argument;

    front_serve(visitor->fd, visitor->is_operator);
    api.connections--;
    return NULL;
}

static void turn_away(int fd)
{
    AUTO(http_link_done) struct http_link link;
    char request[16 * KIB]; /* which, if left unread, would reset the connection */

    if (http_link_init(&link, fd, HTTP_REQUESTS) && (read(fd, request, sizeof(request)) != 0)) {
        link.timeout_ms = 0;
        http_link_refuse(&link, 429, "the server has as many connections as it takes; try again");
    }
}

static void admit(int listener, bool is_operator)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0) {
        usleep(errno == EAGAIN ? 0 : ACCEPT_RETRY_US);
        return;
    }
    struct visitor *visitor = malloc(sizeof(*visitor));
    if (visitor)
        *visitor = (struct visitor){fd, is_operator};
    if (++api.connections <= CONNECTIONS_LIMIT + (is_operator ? OPERATOR_CONNECTIONS : 0U) &&
        visitor && thread_start(serve_visitor, visitor))
        return;
    api.connections--;
    free(visitor);
    turn_away(fd);
}

/* `fds` gets the signals, the Unix socket and the TCP one. */
static int start(const char *settings_text, struct pollfd fds[3], struct error *err)
{
    static json_t *settings;

    settings = json_loads(settings_text, 0, NULL);
    api.engine = record_text(settings, "engine");
    api.domain = record_text(settings, "domain");
    api.default_policy = record_text(settings, "default_policy");
    api.max_sandboxes = (uint64_t)json_get_int(settings, "max_sandboxes");
    api.min_free_bytes = (uint64_t)json_get_int(settings, "min_free_bytes");
    const char *address = json_get_text(settings, "listen", NULL);

    int r = home_open(&api.home, err) ?: db_open(&api.home, err);
    if (r == 0)
        r = (fds[0].fd = process_watch_signals((const int[]){SIGTERM, 0}, err)) < 0 ? fds[0].fd : 0;
    if (r == 0 && address)
        r = (fds[2].fd = listen_on(address, err)) < 0 ? fds[2].fd : 0;
    if (r == 0)
        r = recovery_run(err)
                ?: (fds[1].fd = home_listen(&api.home, API_SOCKET, SOCK_STREAM, err)) < 0
                   ? fds[1].fd
                   : 0;
    return r == 0 && !thread_start(recovery_reap, NULL)
               ? err_set(err, -EAGAIN, "cannot start a thread")
               : r;
}

int main(int argc, char **argv)
{
    struct pollfd fds[] = {{-1, POLLIN, 0}, {-1, POLLIN, 0}, {-1, POLLIN, 0}};
    AUTO_BUFFER struct buffer ready = {0};
    struct error err;

    if (argc != 2 || argv[1][0] != '{') {
        fprintf(stderr, "This program is started by 'cloche serve'.\n");
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int r = start(argv[1], fds, &err);
    buffer_put_u32(&ready, api.port);
    if (r < 0)
        control_send_failure(STDIN_FILENO, r, &err);
    if (r < 0 || packet_send(STDIN_FILENO, CONTROL_READY, &ready, NULL, 0) <
                     0) /* the parent has gone already */
        _exit(EXIT_FAILURE);

    while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), -1)) > 0 && !fds[0].revents) {
        for (size_t i = 1; i < ARRAY_LEN(fds); i++) {
            if (fds[i].revents)
                admit(fds[i].fd, i == 1);
        }
    }
    /* Changes that have begun are finished. Streams are cut, and their commands run on. */
    unlinkat(api.home.fd, API_SOCKET, 0);
    close_fd(&fds[2].fd);
    holds_close();
    _exit(EXIT_SUCCESS);
}
