/* cloche-remote is a command's only way to the server at $CLOCHE_URL, and alone keeps the key.
 *
 *     command ── its monitor, which writes each head ── cloche-remote ══ TCP or TLS ══ server
 *     `run` or `mcp` ───────────────────────────────── cloche-remote ══ wire/tunnel.h ══ server
 *
 * It parses the server's TLS and HTTP, so it can connect by IP and do little else.
 */
#include "base/thread.h"
#include "net/forward.h"
#include "net/network_only.h"
#include "remote/far_end.h"
#include "remote/link_carrier.h"
#include "wire/control.h"
#include "wire/remote_link.h"
#include "wire/tunnel.h"

#include <signal.h>

#define BAD_GATEWAY 502

static int pass_on(struct http_link *command, struct error *err)
{
    AUTO(http_link_done) struct http_link server = {.fd = -1};
    struct http_head *request = &command->reader.head;
    struct witness nobody = {0};
    bool sent = false;

    http_remove(request, "Connection"); /* so that each keystroke does not cost a handshake */
    int r = far_end_address(request, err);
    if (r < 0)
        return r;
    r = far_end_take(&server, err);
    if (r < 0)
        return r;
    if (!forward_request(command, &server, NULL, &nobody, &sent))
        return far_end_was_silent(err);
    /* A guest answers as it likes. */
    r = http_get(request, "E2b-Sandbox-Id") ? 0 : far_end_check_answer(&server.reader.head, err);
    if (r < 0)
        return r;
    forward_response(command, &server, &nobody, sent);
    far_end_keep(&server);
    return 0;
}

static void *serve_http(void *fd)
{
    AUTO(http_link_done) struct http_link command;
    struct error err;

    if (http_link_init(&command, (int)(intptr_t)fd, HTTP_REQUESTS) &&
        http_link_read_head(&command) == 0 && pass_on(&command, &err) < 0)
        http_link_refuse(&command, BAD_GATEWAY, err.text);
    return NULL;
}

static void serve(void)
{
    AUTO_PACKET struct packet request = {0};

    while (monitor_receive(STDIN_FILENO, &request, TUNNEL_PACKET_MAX_BYTES) == 0) {
        if (request.type == REMOTE_ATTACH)
            link_carrier_run(STDIN_FILENO, json_loads(cursor_str(&request.body), 0, NULL));
        if (request.type != REMOTE_HTTP || request.fd_count != 1)
            return;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        if (thread_start(serve_http, (void *)(intptr_t)request.fds[0]))
            take_fd(&request.fds[0]);
        packet_done(&request);
    }
}

static int prepare(struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    int r = far_end_init(err);
    if (r < 0)
        return r;
    return network_only_enter(PRIVILEGE_REMOTE, err);
}

int main(void)
{
    struct error err;

    int r = prepare(&err);
    if (r < 0)
        control_send_failure(STDIN_FILENO, r, &err);
    else if (packet_send(STDIN_FILENO, CONTROL_READY, NULL, NULL, 0) == 0)
        serve();
    _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS); /* threads may still be using OpenSSL */
}
