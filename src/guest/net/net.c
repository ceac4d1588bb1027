#include "guest/net/net.h"

#include "guest/net/tun.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>

/* A flow reaches the listener from a port of the peer address that names its slot. Going round many
 * more ports than slots keeps it clear of an earlier connection's TIME_WAIT. */
#define FLOWS 1024
#define PEER_PORTS (63 * FLOWS)
#define LISTENER_PORT 61999 /* above those that the kernel hands out */
#define SYN_MAX_BYTES 128
#define PACKETS_AT_ONCE 64

enum flow_state {
    FLOW_FREE,
    FLOW_ASKED,    /* the host has not answered */
    FLOW_ACCEPTED, /* the listener has not got it yet */
    FLOW_OPEN,
};

struct flow {
    enum flow_state state;
    uint32_t id;
    bool v6;
    bool finished[2]; /* each direction; when both are, the slot can be used again */
    struct endpoint program, target;
    bool is_cut;           /* the listener's FIN is to become a reset */
    bool knows_end;        /* that FIN has been seen, at `end` */
    uint32_t end;          /* the sequence number after the last byte for the program */
    uint32_t acknowledged; /* the latest from the program */
    uint8_t syn[SYN_MAX_BYTES];
    size_t syn_len;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static int open_bound(int type, bool v6, const struct endpoint *where)
{
    union socket_address address = {.v4 = {v6 ? AF_INET6 : AF_INET, htons(where->port), {0}, {0}}};
    AUTO_CLOSE int fd = socket(address.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    memcpy(v6 ? (void *)&address.v6.sin6_addr : &address.v4.sin_addr, where->address, v6 ? 16 : 4);
    if (fd < 0 || bind(fd, &address.any, v6 ? sizeof(address.v6) : sizeof(address.v4)) < 0 ||
        (type == SOCK_STREAM && listen(fd, FLOWS) < 0))
        return -1;
    return take_fd(&fd);
}

int net_wake(struct net *net, struct error *err)
{
    /* Where every resolver asks when /etc/resolv.conf is empty. */
    net->dns_fd = open_bound(SOCK_DGRAM, false, &(struct endpoint){{127, 0, 0, 1}, 53});
    if (net->guest->kernel == KERNEL_GVISOR)
        net->guest->tun_fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    return net->dns_fd < 0 ? err_sys(err, "start the name server") : 0;
}

static struct endpoint listener_of(bool v6)
{
    struct endpoint listener = tun_own_address(v6);

    listener.port = LISTENER_PORT;
    return listener;
}

static struct endpoint peer_of(const struct flow *flow)
{
    struct endpoint peer = tun_peer_address(flow->v6);

    peer.port = (uint16_t)(FLOWS + flow->id % PEER_PORTS);
    return peer;
}

int net_open(struct net *net, struct error *err)
{
    bool has_v6 = false;

    if (net->flows)
        return 0;
    int r = tun_create(net->guest, &has_v6, err);
    if (r < 0)
        return r;
    for (int v6 = 0; v6 <= has_v6; v6++) {
        struct endpoint listener = listener_of(v6);
        net->listeners[v6] = open_bound(SOCK_STREAM, v6, &listener);
        if (net->listeners[v6] < 0)
            return err_sys(err, "listen on the sandbox's network");
        /* The host's choice may be BBR, whose pacing only slows a link that is in memory. */
        setsockopt(net->listeners[v6], IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    }
    net->flows = calloc(FLOWS, sizeof(*net->flows));
    return net->flows ? 0 : err_set(err, -ENOMEM, "out of memory");
}

static void answer_query(struct net *net)
{
    uint8_t message[DNS_MAX_MESSAGE];
    union socket_address client;
    socklen_t client_len = sizeof(client);
    struct error ignored; /* without the interface, connections just find no route */

    ssize_t n = recvfrom(net->dns_fd, message, sizeof(message), 0, &client.any, &client_len);
    size_t len = n > 0 ? dns_answer(&net->dns, message, (size_t)n) : 0;
    if (len > 0) {
        net_open(net, &ignored);
        sendto(net->dns_fd, message, len, 0, &client.any, client_len);
    }
}

static void refuse(const struct net *net, const struct ip_packet *packet)
{
    uint8_t reply[IP_REFUSAL_BYTES];

    if (!(packet->tcp_flags & TH_RST))
        tun_write(net->guest, reply, ip_refusal(packet, reply));
}

static int tell_host(struct net *net, enum message_type type, uint32_t id,
                     const struct ip_packet *packet, struct error *err)
{
    const char *name = packet->v6 ? NULL : dns_name_of(&net->dns, packet->to.address);
    AUTO_BUFFER struct buffer body = {0};
    char address[INET6_ADDRSTRLEN];

    inet_ntop(packet->v6 ? AF_INET6 : AF_INET, packet->to.address, address, sizeof(address));
    buffer_put_str(&body, name ?: address);
    buffer_put_u32(&body, packet->to.port);
    return mux_send(net->mux, type, id, &body, err);
}

static int report_opening(struct net *net, struct flow *flow, bool opened, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    flow->state = opened ? FLOW_OPEN : FLOW_FREE;
    buffer_put_u32(&body, opened);
    return mux_send(net->mux, MSG_OPENED, flow->id, &body, err);
}

static bool is_over(const struct flow *flow)
{
    return flow->state == FLOW_FREE ||
           (flow->state == FLOW_OPEN && flow->finished[0] && flow->finished[1]);
}

static int begin_flow(struct net *net, const struct ip_packet *syn, struct error *err)
{
    for (size_t tries = 0; tries < FLOWS && syn->len <= SYN_MAX_BYTES; tries++) {
        net->last_id = (net->last_id + 1) % CONNECTION_IDS;
        struct flow *flow = &net->flows[net->last_id % FLOWS];
        if (!is_over(flow))
            continue;
        *flow = (struct flow){FLOW_ASKED,           net->last_id,      syn->v6,
                              .program = syn->from, .target = syn->to, .syn_len = syn->len};
        memcpy(flow->syn, syn->data, syn->len);
        return tell_host(net, MSG_CONNECT, flow->id, syn, err);
    }
    refuse(net, syn);
    return 0;
}

/* Resetting the listener's socket would discard what it has not sent yet. So it is closed as usual,
 * its FIN is withheld, and both ends are reset once the program has acknowledged every byte. */
static void turn_end_into_reset(const struct net *net, struct flow *flow, struct ip_packet *packet,
                                bool from_program)
{
    if (!from_program && packet->tcp_flags & TH_FIN) {
        flow->knows_end = true;
        flow->end = packet->sequence + packet->payload_len;
        ip_set_tcp_flags(packet, packet->tcp_flags & (uint8_t)~TH_FIN);
    }
    /* A reset counts only if it has the very sequence number that its receiver expects. */
    if (flow->knows_end && flow->acknowledged == flow->end &&
        (from_program ? packet->acknowledged : packet->sequence) == flow->end) {
        refuse(net, packet);
        ip_set_tcp_flags(packet, TH_RST | TH_ACK);
    }
}

static int reflect(struct net *net, struct flow *flow, struct ip_packet *packet, bool from_program,
                   struct error *err)
{
    struct endpoint peer = peer_of(flow), listener = listener_of(flow->v6);

    if (from_program && packet->tcp_flags & TH_ACK)
        flow->acknowledged = packet->acknowledged;
    if (flow->is_cut)
        turn_end_into_reset(net, flow, packet, from_program);
    ip_readdress(packet, from_program ? &peer : &flow->target,
                 from_program ? &listener : &flow->program);
    tun_reflect(net->guest, packet);
    flow->finished[from_program] |= !!(packet->tcp_flags & TH_FIN);
    if (!(packet->tcp_flags & TH_RST))
        return 0;
    flow->finished[0] = flow->finished[1] = true;
    if (flow->is_cut) /* whichever end has missed the reset gets another when it next speaks */
        flow->state = FLOW_FREE;
    return flow->state == FLOW_ACCEPTED ? report_opening(net, flow, false, err) : 0;
}

/* The newest first, which is most often the busiest. */
static struct flow *find_flow(const struct net *net, const struct ip_packet *packet)
{
    for (uint32_t age = 0; age < FLOWS; age++) {
        struct flow *flow = &net->flows[(net->last_id - age) % FLOWS];
        if (flow->state != FLOW_FREE && flow->v6 == packet->v6 &&
            endpoint_equal(&flow->program, &packet->from) &&
            endpoint_equal(&flow->target, &packet->to))
            return flow;
    }
    return NULL;
}

static int take_packet(struct net *net, struct ip_packet *packet, struct error *err)
{
    struct endpoint listener = listener_of(packet->v6);

    if (packet->protocol == IPPROTO_UDP) {
        refuse(net, packet);
        return tell_host(net, MSG_DATAGRAM, 0, packet, err);
    }

    bool from_program = !endpoint_equal(&packet->from, &listener);
    struct flow *flow =
        from_program ? find_flow(net, packet) : &net->flows[packet->to.port % FLOWS];
    if (from_program && (packet->tcp_flags & (TH_SYN | TH_ACK)) == TH_SYN) {
        if (flow && is_over(flow))
            flow->state = FLOW_FREE;
        if (!flow || flow->state == FLOW_FREE)
            return begin_flow(net, packet, err);
    }
    if (!flow || flow->state == FLOW_FREE ||
        (!from_program && peer_of(flow).port != packet->to.port)) {
        refuse(net, packet);
        return 0;
    }
    return flow->state == FLOW_ASKED ? 0 : reflect(net, flow, packet, from_program, err);
}

static int take_packets(struct net *net, struct error *err)
{
    static uint8_t data[TUN_MTU];
    struct ip_packet packet;
    int r = 0;

    for (int i = 0; r == 0 && i < PACKETS_AT_ONCE; i++) {
        ssize_t n = tun_read(net->guest, data);
        if (n <= 0)
            break;
        if (ip_parse(data, (size_t)n, &packet))
            r = take_packet(net, &packet, err);
    }
    return r;
}

int net_on_verdict(struct net *net, uint32_t id, bool accepted, struct error *err)
{
    struct flow *flow = net->flows ? &net->flows[id % FLOWS] : NULL;
    struct ip_packet syn;

    if (!flow || flow->id != id || flow->state != FLOW_ASKED ||
        !ip_parse(flow->syn, flow->syn_len, &syn))
        return err_set(err, -EPROTO, "a verdict came out of turn");
    flow->state = accepted ? FLOW_ACCEPTED : FLOW_FREE;
    if (accepted)
        return reflect(net, flow, &syn, true, err);
    refuse(net, &syn);
    return 0;
}

void net_on_cut(struct net *net, uint32_t id)
{
    struct flow *flow = net->flows ? &net->flows[id % FLOWS] : NULL;

    if (flow && flow->id == id && flow->state == FLOW_OPEN)
        flow->is_cut = true;
}

void net_forget(struct net *net)
{
    for (size_t i = 0; net->flows && i < FLOWS; i++) {
        struct flow *flow = &net->flows[i];
        if (flow->state != FLOW_OPEN)
            flow->state = FLOW_FREE; /* the program will send its SYN again */
        else if (mux_find(net->mux, connection_stream(flow->id, CONNECTION_IN)))
            flow->is_cut = true;
    }
}

static int accept_flow(struct net *net, bool v6, struct error *err)
{
    union socket_address peer = {0};
    socklen_t peer_len = sizeof(peer);

    AUTO_CLOSE int fd = accept4(net->listeners[v6], &peer.any, &peer_len, SOCK_CLOEXEC);
    uint16_t port = ntohs(peer.v4.sin_port);
    struct flow *flow = &net->flows[port % FLOWS];
    if (fd < 0 || flow->state != FLOW_ACCEPTED || peer_of(flow).port != port)
        return 0;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int r = mux_add_socket(net->mux, take_fd(&fd), connection_stream(flow->id, CONNECTION_OUT),
                           connection_stream(flow->id, CONNECTION_IN), err);
    return report_opening(net, flow, r == 0, err);
}

void net_watch(const struct net *net, struct pollfd fds[NET_POLL_FDS])
{
    const int watched[] = {net->listeners[0], net->listeners[1],
                           net->flows ? net->guest->tun_fd : -1, net->dns_fd};

    for (size_t i = 0; i < NET_POLL_FDS; i++)
        fds[i] = (struct pollfd){.fd = watched[i], .events = POLLIN};
}

int net_notice(struct net *net, const struct pollfd fds[NET_POLL_FDS], struct error *err)
{
    for (int v6 = 0; v6 < 2; v6++) {
        int r = fds[v6].revents ? accept_flow(net, v6, err) : 0;
        if (r < 0)
            return r;
    }
    if (fds[2].revents) {
        int r = take_packets(net, err);
        if (r < 0)
            return r;
    }
    if (fds[3].revents)
        answer_query(net);
    return 0;
}
