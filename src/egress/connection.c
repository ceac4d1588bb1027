#include "egress/connection.h"

#include "base/clock.h"
#include "base/packet.h"
#include "base/units.h"

#include <inttypes.h>
#include <poll.h>

/* A guest that has closed looks like one that has only finished sending, and may wait for ever. */
#define HALF_CLOSED_MS (UINT64_C(2) * 60 * 1000)
#define LINGER_MS 2000

uint64_t proxy_max_connections(const struct proxy *proxy)
{
    const struct policy *policy = proxy->grant.policy;

    return MIN(policy->max_connections, (proxy->grant.ceiling ?: policy)->max_connections);
}

void connection_give_verdict(const struct connection *connection, bool accepted)
{
    AUTO_BUFFER struct buffer body = {0};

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

    buffer_put_str(&body, target_format(&connection->target).text);
    buffer_put_str(&body, denial->reason);
    buffer_put_str(&body, denial->flag);
    packet_send(KEEPER_FD, PROXY_DENIED, &body, NULL, 0);
}

struct decision connection_check_transfer(const struct connection *connection)
{
    const struct grant *grant = &connection->proxy->grant;
    uint64_t own = grant->policy->max_transfer_bytes;
    uint64_t ceiling = grant->ceiling ? grant->ceiling->max_transfer_bytes : UINT64_MAX;

    if (connection->proxy->transferred < MIN(own, ceiling))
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
    connection->proxy->transferred += connection->server.moved;
    connection->server.moved = 0;

    struct decision decision = connection_check_transfer(connection);
    if (!decision.allowed) {
        connection_report(connection, &decision);
        connection->guest.out.len = 0;
    }
    return decision.allowed;
}

static bool move(struct peer *peer, const struct peer *other)
{
    bool has_room = peer->in.len < PEER_CHUNK_BYTES && other->out.len < PEER_CHUNK_BYTES;

    peer->wanted = 0;
    return peer->fd >= 0 && (peer_write(peer) || (has_room && peer_read(peer)));
}

bool connection_pump(struct connection *connection, uint64_t deadline_ms)
{
    struct peer *guest = &connection->guest, *server = &connection->server;

    for (;;) {
        bool guest_moved = move(guest, server);
        if (move(server, guest) || guest_moved)
            return charge(connection);
        if (server->closed)
            connection_note_delivery(connection);

        /* The guest is always watched: its going must end the wait for a server that has stalled.
         */
        struct pollfd fds[] = {
            {guest->wanted || !guest->closed ? guest->fd : -1, guest->wanted, 0},
            {server->wanted ? server->fd : -1, server->wanted, 0},
        };
        if (guest->ended || guest->closed)
            deadline_ms = MIN(deadline_ms, clock_ms() + HALF_CLOSED_MS);
        if ((!guest->wanted && !server->wanted) ||
            poll(fds, ARRAY_LEN(fds), poll_timeout(deadline_ms)) == 0)
            return false;
        if (fds[0].revents && !guest->wanted) {
            guest->closed = true;
            return true;
        }
    }
}

void connection_finish(struct connection *connection)
{
    struct peer *guest = &connection->guest;

    peer_done(&connection->server);
    connection_note_delivery(connection);
    guest->finishing = true;
    /* Closing on what it is still sending would reset the connection, and lose our last words. */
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

    connection_report(connection, denial);
    buffer_printf(&body, "Cloche's network policy denied %s: %s.\n",
                  target_format(&connection->target).text, denial->reason);
    if (*denial->flag)
        buffer_printf(&body, "Whoever runs the sandbox can allow it with: %s\n", denial->flag);
    /* Many programs show only the first line. */
    buffer_printf(
        &connection->guest.out,
        "HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
        status,
        status == 403 ? "Forbidden by Cloche's network policy" : "Cloche's proxy could not go on",
        body.len);
    buffer_put(&connection->guest.out, body.data, body.len);
}
