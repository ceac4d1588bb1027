#include "egress/connection.h"

#include "base/clock.h"
#include "base/packet.h"
#include "base/units.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

/* A guest that has closed looks like one that has only finished sending, and may wait for ever. */
#define HALF_CLOSED_MS (UINT64_C(2) * 60 * 1000)
#define LINGER_MS 2000

uint64_t proxy_max_connections(const struct proxy *proxy)
{
    const struct policy *policy = proxy->grant.policy;

    return MIN(policy->max_connections, (proxy->grant.ceiling ?: policy)->max_connections);
}

void connection_give_verdict(struct connection *connection, bool accepted)
{
    AUTO_BUFFER struct buffer body = {0};

    if (connection->is_accepted)
        return;
    connection->is_accepted = accepted;
    buffer_put_u32(&body, connection->id);
    buffer_put_u32(&body, accepted);
    packet_send(KEEPER_FD, PROXY_VERDICT, &body, NULL, 0);
}

void connection_note_delivery(struct connection *connection)
{
    AUTO_BUFFER struct buffer body = {0};

    if (connection->delivered)
        return;
    connection->delivered = true;
    buffer_put_u32(&body, connection->id);
    packet_send(KEEPER_FD, PROXY_DELIVERED, &body, NULL, 0);
}

void connection_report(const struct connection *connection, const struct decision *denial)
{
    AUTO_BUFFER struct buffer body = {0};

    if (connection->is_turned_away)
        return;
    buffer_put_str(&body, target_format(&connection->target).text);
    buffer_put_str(&body, denial->reason);
    buffer_put_str(&body, denial->flag);
    packet_send(KEEPER_FD, PROXY_DENIED, &body, NULL, 0);
}

void connection_report_allowed(const struct connection *connection,
                               const struct http_request_line *request)
{
    AUTO_BUFFER struct buffer body = {0};
    char line[400] = "";

    if (!connection->proxy->is_audited)
        return;
    /* Without the query, which often holds a credential. */
    if (request)
        snprintf(line, sizeof(line), "%s %.*s", request->method, (int)strcspn(request->path, "?"),
                 request->path);
    buffer_put_u32(&body, connection->id);
    buffer_put_str(&body, target_format(&connection->target).text);
    buffer_put_str(&body, line);
    buffer_put_u32(&body, connection->labels);
    packet_send(KEEPER_FD, PROXY_ALLOWED, &body, NULL, 0);
}

struct grant connection_grant(const struct connection *connection)
{
    struct grant grant = connection->proxy->grant;

    grant.is_approved = connection->is_approved;
    return grant;
}

struct decision connection_check_labels(const struct connection *connection)
{
    return decide_labels(&connection->proxy->grant, &connection->target,
                         labels_page_get(&connection->proxy->labels_page));
}

struct decision connection_check_transfer(const struct connection *connection)
{
    const struct grant *grant = &connection->proxy->grant;
    uint64_t own = grant->policy->max_transfer_bytes;
    uint64_t ceiling = grant->ceiling ? grant->ceiling->max_transfer_bytes : UINT64_MAX;

    if (connection->proxy->labels_page.page->transferred_bytes < MIN(own, ceiling))
        return (struct decision){.allowed = true};
    struct decision denial = deny("the sandbox has sent and received the %s that its policy allows",
                                  format_size(MIN(own, ceiling)).text);
    if (own < ceiling)
        snprintf(denial.flag, sizeof(denial.flag), "--max-transfer %" PRIu64 "M",
                 howmany(2 * own + !own, MIB));
    return denial;
}

static bool charge(struct connection *connection)
{
    if (connection->server.moved == 0)
        return true;
    connection->proxy->labels_page.page->transferred_bytes += connection->server.moved;
    connection->server.moved = 0;

    struct decision decision = connection_check_transfer(connection);
    if (!decision.allowed) {
        connection_report(connection, &decision);
        connection->guest.out.len = 0;
    }
    return decision.allowed;
}

/* A read that finds nothing costs about as much as one that does, so poll() says when to try. */
static bool read_if_ready(struct peer *peer)
{
    if (peer->ended)
        return false;
    if (!peer->is_ready && !(peer->tls && SSL_has_pending(peer->tls))) {
        peer->wanted |= POLLIN;
        return false;
    }
    peer->is_ready = false;
    return peer_read(peer);
}

static bool move(struct peer *peer, const struct peer *other)
{
    bool has_room = peer->in.len < PEER_CHUNK_BYTES && other->out.len < PEER_CHUNK_BYTES;

    peer->wanted = 0;
    return peer->fd >= 0 && (peer_write(peer) || (has_room && read_if_ready(peer)));
}

/* Stops a connection that is not cleared once the sandbox is sealed. Labels are raised before the
 * guest can read the data that has them, so checking before each write lets no private data out.
 * The response that sealed the sandbox may finish, if it needs no reply. */
static bool may_go_on(struct connection *connection)
{
    if (connection->cleared || connection->server.fd < 0 ||
        !labels_seal(labels_page_get(&connection->proxy->labels_page)) ||
        (connection->has_sealed && connection->server.out.len == 0))
        return true;

    struct decision denial = connection_check_labels(connection);
    if (denial.allowed) /* its host is cleared, but it is TLS that we have not ended */
        denial = deny("the connection was opened before the sandbox was sealed; open a new one");
    connection_report(connection, &denial);
    return false;
}

static void choose_endings(struct connection *connection)
{
    struct peer *guest = &connection->guest, *server = &connection->server;

    server->finishing_as = guest->ended_as;
    if (connection->is_refused)
        guest->finishing_as = PEER_END_CLEAN;
    else
        guest->finishing_as = connection->is_cut ? PEER_END_CUT : server->ended_as;
}

static bool cut(struct connection *connection)
{
    connection->is_cut = true;
    return false;
}

static bool pump(struct connection *connection, uint64_t deadline_ms, uint64_t alarm_ms)
{
    struct peer *guest = &connection->guest, *server = &connection->server;
    struct labels_page *labels_page = &connection->proxy->labels_page;

    while (may_go_on(connection)) {
        choose_endings(connection);
        bool guest_moved = move(guest, server), server_moved = move(server, guest);
        if (server->in.len > 0 && connection->labels & ~labels_page_get(labels_page))
            connection->has_sealed |= labels_page_raise(labels_page, connection->labels);
        if (guest_moved || server_moved)
            return charge(connection) || cut(connection);
        if (server->closed)
            connection_note_delivery(connection);

        /* The guest is always watched: its going must end the wait for a server that has stalled.
         */
        struct pollfd fds[] = {
            {guest->wanted || !guest->closed ? guest->fd : -1, guest->wanted, 0},
            {server->wanted ? server->fd : -1, server->wanted, 0},
            {connection->cleared || connection->has_sealed || server->fd < 0
                 ? -1
                 : labels_page->fds[LABELS_PAGE_SEALED_FD],
             POLLIN, 0},
        };
        if (guest->ended || guest->closed)
            deadline_ms = MIN(deadline_ms, clock_ms() + HALF_CLOSED_MS);
        if (!guest->wanted && !server->wanted)
            return false;
        if (poll(fds, ARRAY_LEN(fds), poll_timeout(MIN(deadline_ms, alarm_ms))) == 0)
            return alarm_ms < deadline_ms || cut(connection);
        guest->is_ready |= fds[0].revents != 0;
        server->is_ready |= fds[1].revents != 0;
        if (fds[0].revents && !guest->wanted) {
            guest->closed = true;
            return true;
        }
    }
    return cut(connection);
}

bool connection_pump(struct connection *connection, uint64_t deadline_ms)
{
    return pump(connection, deadline_ms, NO_DEADLINE);
}

bool connection_pump_until(struct connection *connection, uint64_t alarm_ms)
{
    return pump(connection, NO_DEADLINE, alarm_ms);
}

static void report_unread(const struct connection *connection)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, connection->id);
    if (connection->proxy->is_audited)
        packet_send(KEEPER_FD, PROXY_UNREAD, &body, NULL, 0);
}

void connection_relay(struct connection *connection, connection_filter_fn filter, void *context)
{
    struct peer *guest = &connection->guest, *server = &connection->server;

    report_unread(connection);
    do {
        peer_pass(guest, server);
        if (!filter) {
            peer_pass(server, guest);
        } else if (!filter(context)) {
            connection->is_cut = true;
            return;
        }
        server->finishing = guest->ended;
        guest->finishing = server->ended;
    } while (!(server->closed && (guest->closed || server->ended)) &&
             connection_pump(connection, NO_DEADLINE));
}

void connection_finish(struct connection *connection)
{
    struct peer *guest = &connection->guest;

    if (connection->is_cut && connection->server.fd >= 0)
        setsockopt(connection->server.fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    peer_done(&connection->server);
    connection_note_delivery(connection);
    guest->finishing = true;
    /* Closing on what it is still sending would reset the connection, and lose our answer. */
    for (uint64_t deadline = NO_DEADLINE; !guest->closed || !guest->ended;) {
        guest->in.len = 0;
        if (guest->closed)
            deadline = MIN(deadline, clock_ms() + LINGER_MS);
        if (clock_ms() >= deadline || !connection_pump(connection, deadline))
            return;
    }
}

void connection_refuse(struct connection *connection, unsigned status,
                       const struct decision *denial)
{
    AUTO_BUFFER struct buffer body = {0};

    connection->is_refused = true;
    connection_report(connection, denial);
    buffer_printf(&body, "Cloche's network policy denied %s: %s.\n",
                  target_format(&connection->target).text, denial->reason);
    if (*denial->flag)
        buffer_printf(&body, "Whoever runs the sandbox can allow it with: %s\n", denial->flag);
    /* Many programs show only the first line. */
    buffer_printf(&connection->guest.out,
                  "HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Connection: close\r\n\r\n",
                  status,
                  status == 403 ? "Forbidden by Cloche's network policy"
                                : "Cloche's proxy could not go on",
                  body.len);
    buffer_put(&connection->guest.out, body.data, body.len);
}
