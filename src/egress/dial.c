#include "egress/dial.h"

#include "base/clock.h"
#include "base/io.h"
#include "http/reader.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#define ADDRESSES_MAX 16
#define CONNECT_MS 30000
#define NEXT_ADDRESS_MS 250 /* before another is tried beside it, as RFC 8305 suggests */

struct addresses {
    struct address items[ADDRESSES_MAX];
    size_t count;
};

static bool address_of(const struct sockaddr *socket_address, struct address *ret)
{
    int family = socket_address ? socket_address->sa_family : AF_UNSPEC;

    if (family == AF_INET)
        *ret = address_from_v4(&((const struct sockaddr_in *)socket_address)->sin_addr);
    else if (family == AF_INET6)
        memcpy(ret->bytes, &((const struct sockaddr_in6 *)socket_address)->sin6_addr,
               sizeof(ret->bytes));
    return family == AF_INET || family == AF_INET6;
}

static struct addresses look_up(const struct host *host)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addresses found = {.items = {host->address}, .count = host->is_address};
    struct addrinfo *list = NULL;

    if (host->is_address || getaddrinfo(host->name, NULL, &hints, &list) != 0)
        return found;
    for (const struct addrinfo *item = list; item && found.count < ADDRESSES_MAX;
         item = item->ai_next)
        found.count += address_of(item->ai_addr, &found.items[found.count]);
    freeaddrinfo(list);
    return found;
}

/* Whether the address is this host's. If the interfaces cannot be listed, assumes that it is. */
static bool is_own(const struct address *address)
{
    struct ifaddrs *list = NULL;
    struct address own;

    if (address_is_loopback(address))
        return true;
    bool found = getifaddrs(&list) < 0;
    for (const struct ifaddrs *item = list; item && !found; item = item->ifa_next)
        found = address_of(item->ifa_addr, &own) && memcmp(&own, address, sizeof(own)) == 0;
    freeifaddrs(list);
    return found;
}

/* Keeps the addresses that the policy allows. Denies only if there were some, and none is left. */
static struct decision vet(const struct connection *connection, struct addresses *addresses)
{
    struct decision last = {.allowed = true};
    size_t kept = 0;

    for (size_t i = 0; i < addresses->count; i++) {
        const struct address *address = &addresses->items[i];
        bool own = is_own(address);
        last = own && connection->target.port == connection->proxy->api_port
                   ? deny("it is Cloche's own API, which no rule opens")
                   : decide_address(&connection->proxy->grant, &connection->target, address, own);
        if (last.allowed)
            addresses->items[kept++] = *address;
    }
    addresses->count = kept;
    return kept > 0 ? (struct decision){.allowed = true} : last;
}

static int begin_connecting(const struct address *address, uint16_t port)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_v4 = address_is_v4(address);
    AUTO_CLOSE int fd =
        socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    memcpy(&v4.sin_addr, address->bytes + 12, sizeof(v4.sin_addr));
    memcpy(&v6.sin6_addr, address->bytes, sizeof(v6.sin6_addr));
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        keep_through_nat(fd) < 0 ||
        (connect(fd, is_v4 ? (void *)&v4 : (void *)&v6, is_v4 ? sizeof(v4) : sizeof(v6)) < 0 &&
         errno != EINPROGRESS))
        return -1;
    return take_fd(&fd);
}

/* Returns the first socket to connect, or -1. */
static int connect_to_any(const struct addresses *addresses, uint16_t port)
{
    uint64_t deadline = clock_ms() + CONNECT_MS;
    struct pollfd tries[ADDRESSES_MAX];
    size_t begun = 0, waiting = 0;
    int winner = -1;

    while (winner < 0 && (begun < addresses->count || waiting > 0) && clock_ms() < deadline) {
        if (begun < addresses->count) {
            tries[begun] =
                (struct pollfd){begin_connecting(&addresses->items[begun], port), POLLOUT, 0};
            if (tries[begun++].fd < 0)
                continue;
            waiting++;
        }
        poll(tries, begun, begun < addresses->count ? NEXT_ADDRESS_MS : poll_timeout(deadline));
        for (size_t i = 0; i < begun && winner < 0; i++) {
            if (tries[i].revents == POLLOUT)
                winner = take_fd(&tries[i].fd);
            else if (tries[i].revents)
                close_fd(&tries[i].fd);
            waiting -= tries[i].revents != 0;
        }
    }
    for (size_t i = 0; i < begun; i++)
        close_fd(&tries[i].fd);
    return winner;
}

/* Returns the status of the answer, or 0. What follows that answer stays in `server.in`. */
static unsigned ask_for_tunnel(struct connection *connection, const struct upstream *upstream)
{
    struct target_text target = target_format(&connection->target);
    AUTO(http_reader_done) struct http_reader reader;
    struct peer *server = &connection->server;
    uint64_t deadline = clock_ms() + CONNECT_MS;
    enum http_event event = HTTP_MORE;

    if (!http_reader_init(&reader, HTTP_RESPONSES))
        return 0;
    reader.answers_head = true;
    buffer_printf(&server->out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.text, target.text);
    if (*upstream->authorization)
        buffer_printf(&server->out, "Proxy-Authorization: %s\r\n", upstream->authorization);
    buffer_printf(&server->out, "\r\n");

    while (event == HTTP_MORE && !server->ended && connection_pump(connection, deadline)) {
        struct cursor input = cursor_over(server->in.data, server->in.len);
        while ((event = http_read(&reader, &input)) == HTTP_GOT_HEAD)
            continue;
        buffer_consume(&server->in, input.pos);
    }
    return event == HTTP_GOT_END ? reader.head.status : 0;
}

static struct decision dial_through(struct connection *connection, const struct upstream *upstream)
{
    struct addresses addresses = look_up(&upstream->server.host);

    connection->server.fd = connect_to_any(&addresses, upstream->server.port);
    if (connection->server.fd < 0)
        return deny("the host's own proxy, %s, does not answer",
                    target_format(&upstream->server).text);
    if (connection->target.port == 80) { /* to which proxies seldom allow a tunnel */
        connection->forwarder = upstream;
        return (struct decision){.allowed = true};
    }
    unsigned status = ask_for_tunnel(connection, upstream);
    if (status / 100 == 2)
        return (struct decision){.allowed = true};
    peer_done(&connection->server);
    return deny("the host's own proxy gave no tunnel, with the status %u", status);
}

struct decision dial(struct connection *connection)
{
    const struct target *target = &connection->target;
    const struct pin *pin = grant_find_pin(&connection->proxy->grant, &target->host);
    struct addresses addresses =
        pin ? (struct addresses){{pin->address}, 1} : look_up(&target->host);

    struct decision decision = vet(connection, &addresses);
    if (!decision.allowed)
        return decision;

    /* Behind a proxy, a host often cannot look up outside names. The operator has said where a
     * pinned one is, and another machine's loopback is not ours. */
    const struct upstream *upstream = upstreams_choose(&connection->proxy->upstreams, target);
    if (upstream && !pin && !(addresses.count > 0 && address_is_loopback(&addresses.items[0])))
        return dial_through(connection, upstream);
    connection->server.fd = connect_to_any(&addresses, target->port);
    return decision;
}
