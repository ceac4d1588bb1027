/* cloche-proxy: one sandbox's only way to the network. proxy_protocol.h shows its peers.
 *
 * Standard input is the keeper's socket, and the proxy ends when that closes. With the argument
 * --new-authority it only prints a new certificate authority.
 */
#include "base/io.h"
#include "base/packet.h"
#include "base/thread.h"
#include "egress/approvals_wait.h"
#include "egress/authority.h"
#include "egress/carry.h"
#include "egress/proxy_tls.h"
#include "wire/protocol.h"

#include <signal.h>

/* The keeper opens no more than half of these at once, but forgets one before its thread is over.
 */
#define THREADS_MAX (2 * CONNECTIONS_MAX)

static int start(struct proxy *proxy, struct error *err)
{
    static struct packet packet; /* the settings point into it */
    static struct policy policy, ceiling;
    struct cursor *body = &packet.body;

    if (packet_receive(KEEPER_FD, &packet) < 0 || packet.type != PROXY_START)
        return err_set(err, -EPROTO, "This program is started by cloche.");
    int r = policy_load(&policy, cursor_str(body), err);
    if (r < 0)
        return err_wrap(err, r, "read the sandbox's policy");
    const char *ceiling_text = cursor_str(body);
    r = policy_load(&ceiling, ceiling_text, err);
    if (r < 0)
        return err_wrap(err, r, "read the server's policy");

    proxy->grant = (struct grant){&policy, .ceiling = *ceiling_text ? &ceiling : NULL};
    const char *authority = cursor_str(body);
    proxy->api_port = cursor_u32(body);
    proxy->is_audited = cursor_u32(body) != 0;
    struct upstream_settings settings = upstream_settings_take(body);
    if (!cursor_finished(body) || packet.fd_count < LABELS_PAGE_FD_COUNT ||
        sem_init(&proxy->free_connections, 0, (unsigned)proxy_max_connections(proxy)) < 0)
        return err_set(err, -EPROTO, "the proxy's settings are malformed");
    r = labels_page_join(&proxy->labels_page, packet.fds, err);
    if (r < 0)
        return r;
    r = upstreams_parse(&proxy->upstreams, &settings, err);
    if (r < 0)
        return r;
    r = *authority ? tls_create(authority, &proxy->tls, err) : 0;
    if (r < 0 || packet.fd_count == LABELS_PAGE_FD_COUNT)
        return r;
    return secrets_link_open(&proxy->secrets, packet.fds[LABELS_PAGE_FD_COUNT],
                             proxy->labels_page.page, err);
}

static void release(struct connection *connection)
{
    connection_note_delivery(connection);
    peer_done(&connection->guest);
    peer_done(&connection->server);
    connection->proxy->labels_page.page->connections--;
    free(connection);
}

static void *run_thread(void *connection)
{
    carry(connection);
    release(connection);
    return NULL;
}

static int on_connect(struct proxy *proxy, struct packet *packet, struct error *err)
{
    struct connection wanted = {.proxy = proxy, .id = cursor_u32(&packet->body), .server.fd = -1};
    const char *host = cursor_str(&packet->body);

    wanted.target.port = (uint16_t)cursor_u32(&packet->body);
    if (packet->type != PROXY_CONNECT || packet->fd_count != 1 || !cursor_finished(&packet->body) ||
        !host_parse(host, strlen(host), &wanted.target.host) || set_nonblocking(packet->fds[0]) < 0)
        return err_set(err, -EPROTO, "a request for a connection is malformed");

    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return err_set(err, -ENOMEM, "out of memory");
    *connection = wanted;
    connection->guest.fd = take_fd(&packet->fds[0]);
    if (++proxy->labels_page.page->connections > THREADS_MAX ||
        !thread_start(run_thread, connection)) {
        struct decision denial = deny("the sandbox opens connections faster than they end");
        connection_report(connection, &denial);
        connection_give_verdict(connection, false);
        release(connection);
    }
    return 0;
}

static int serve(struct error *err)
{
    static struct proxy proxy;
    AUTO_PACKET struct packet packet = {0};

    signal(SIGPIPE, SIG_IGN);

    int r = start(&proxy, err);
    while (r == 0 && packet_receive(KEEPER_FD, &packet) == 0) {
        if (packet.type == PROXY_ANSWER)
            approvals_wait_on_answer(&packet.body);
        else
            r = on_connect(&proxy, &packet, err);
    }
    return r;
}

int main(int argc, char **argv)
{
    struct error err;

    int r = argc == 2 && str_equal(argv[1], "--new-authority") ? authority_create(stdout, &err)
                                                               : serve(&err);
    if (r < 0)
        fprintf(stderr, "%s\n", err.text);
    /* Other threads may be using what exit() would free. */
    _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
