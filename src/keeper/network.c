#include "keeper/network.h"

#include "base/io.h"
#include "base/packet.h"
#include "egress/proxy_protocol.h"
#include "keeper/network_plan.h"

#include <sys/socket.h>

#define PACKETS_AT_ONCE 256
#define LOG_SHARE_BYTES \
    (LOG_MAX_BYTES / 4 * 3) /* a flood of connections must leave room for the results */
#define PUBLIC_CEILING \
    "{\"allow\": [\"*:*\", \"0.0.0.0/0:*\", \"[::/0]:*\"], \"max_connections\": 256}"

#define EACH_CROSSING(crossing, network)                   \
    for (__auto_type(crossing) = &(network)->crossings[0]; \
         (crossing) < (network)->crossings + (network)->crossing_end; (crossing)++)

static int start_proxy(struct network *network, int secrets_fd, bool verifies_servers,
                       struct error *err)
{
    struct proxy_order order = {&network->start, &network->labels_page, secrets_fd,
                                verifies_servers, network->cpu_milli};

    int r = labels_page_share(&network->labels_page, err)
                ?: proxy_jail_start(&network->proxy, &order, err);
    buffer_done(&network->start);
    return r;
}

int network_open(struct network *network, struct mux *mux, const struct network_order *order,
                 struct buffer *for_guest, struct error *err)
{
    struct network_plan plan = {.for_guest = for_guest,
                                .for_proxy = &network->start,
                                .may_change = order->may_change,
                                .may_seal =
                                    labels_page_get(&network->labels_page) == LABEL_PRIVATE ||
                                    (order->may_change && network->log),
                                .is_audited = network->log != NULL};

    network->mux = mux;
    network->cpu_milli = order->cpu_milli;
    int r = network_plan_make(
        &plan, order->policy,
        !*order->ceiling && order->public_only ? PUBLIC_CEILING : order->ceiling, err);
    network->pending.timeout_ms = plan.approval_ms;
    return r == 0 && plan.has_rules ? start_proxy(network, order->secrets_fd, plan.opens_tls, err)
                                    : r;
}

static void release(struct crossing *crossing)
{
    if (crossing->state != CROSSING_FREE)
        close_fd(&crossing->fd);
    crossing->state = CROSSING_FREE;
}

void network_close(struct network *network)
{
    network_notice(network);
    proxy_jail_stop(&network->proxy);
    approvals_pending_clear(&network->pending);
    labels_page_done(&network->labels_page);
    network_forget(network);
    buffer_done(&network->start);
    denials_done(&network->denials);
}

static struct crossing *find_crossing(struct network *network, uint32_t id)
{
    EACH_CROSSING (crossing, network) {
        if (crossing->state != CROSSING_FREE && crossing->id == id)
            return crossing;
    }
    return NULL;
}

static struct crossing *find_room(struct network *network)
{
    EACH_CROSSING (crossing, network) {
        if (crossing->state == CROSSING_FREE ||
            (crossing->state == CROSSING_OPEN && crossing->delivered &&
             !mux_find(network->mux, connection_stream(crossing->id, CONNECTION_OUT)) &&
             !mux_find(network->mux, connection_stream(crossing->id, CONNECTION_IN))))
            return crossing;
    }
    return network->crossing_end < CONNECTIONS_MAX ? &network->crossings[network->crossing_end++]
                                                   : NULL;
}

static void give_verdict(struct network *network, uint32_t id, bool accepted)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;

    buffer_put_u32(&body, accepted);
    mux_send(network->mux, MSG_VERDICT, id, &body, &ignored);
}

static void settle(struct network *network, struct crossing *crossing, bool accepted)
{
    give_verdict(network, crossing->id, accepted);
    if (accepted)
        crossing->state = CROSSING_ACCEPTED;
    else
        release(crossing);
}

/* The connections that were open end by themselves, since their other ends have gone. */
static void shut(struct network *network, struct decision why)
{
    proxy_jail_stop(&network->proxy);
    buffer_done(&network->start);
    approvals_pending_clear(&network->pending);
    network->loss = why;
    EACH_CROSSING (crossing, network) {
        crossing->delivered = true;
        if (crossing->state == CROSSING_ASKED)
            settle(network, crossing, false);
    }
}

static json_t *describe(const char *target, const char *verdict, const char *key, const char *text)
{
    return json_pack("{s:o, s:s, s:o*}", "target", json_text(target), "verdict", verdict, key,
                     *text ? json_text(text) : NULL);
}

static void log_decision(struct network *network, unsigned labels, json_t *fields)
{
    json_auto_t *owned = fields;
    struct error err = {"the task's log is nearly full"};

    if (network->log->chain.size < LOG_SHARE_BYTES &&
        log_add(network->log, "network", labels, json_incref(owned), &err) == 0)
        return;
    shut(network, deny("the network is closed: %.300s", err.text));
    denials_add(&network->denials, "*", network->loss.reason, "");
    if (!network->log_is_full)
        log_add(network->log, "network", labels,
                describe("*", "deny", "reason", network->loss.reason), &err);
    network->log_is_full = true;
}

static void note_denial(struct network *network, const char *target, const char *reason,
                        const char *flag)
{
    char bounded[sizeof(struct target_text)];

    denials_add(&network->denials, target, reason, flag);
    snprintf(bounded, sizeof(bounded), "%s", target);
    if (network->log)
        log_decision(network, 0, describe(bounded, "deny", "reason", reason));
}

static struct decision ask_proxy(struct network *network, uint32_t id, const struct target *target)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};
    struct error err;

    /* Before the lookup, which is itself a message to the outside. */
    if (network->log && log_refresh(network->log, &err) < 0)
        shut(network, deny("the network is closed: %.300s", err.text));
    if (network->start.len > 0 && start_proxy(network, -1, false, &err) < 0)
        network->loss = deny("the network is closed: %.300s", err.text);
    if (!network->proxy.live)
        return network->loss;

    struct crossing *crossing = find_room(network);
    buffer_put_u32(&body, id);
    buffer_put_str(&body, target->host.name);
    buffer_put_u32(&body, target->port);
    if (!crossing || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        packet_send(network->proxy.fd, PROXY_CONNECT, &body, &ends[1], 1) < 0)
        return deny("the sandbox has too many connections at once");
    mux_widen(ends[1]);
    *crossing = (struct crossing){CROSSING_ASKED, false, id, take_fd(&ends[0])};
    return (struct decision){.allowed = true};
}

static int on_opened(struct network *network, uint32_t id, struct cursor *body, struct error *err)
{
    struct crossing *crossing = find_crossing(network, id);
    bool opened = cursor_u32(body) != 0;

    if (!crossing || crossing->state != CROSSING_ACCEPTED || !cursor_finished(body))
        return err_set(err, -EPROTO, "connection %u was opened out of turn", id);
    if (!opened) {
        release(crossing);
        return 0;
    }
    crossing->state = CROSSING_OPEN;
    return mux_add_socket(network->mux, take_fd(&crossing->fd),
                          connection_stream(id, CONNECTION_IN),
                          connection_stream(id, CONNECTION_OUT), err);
}

int network_on_message(struct network *network, uint32_t type, uint32_t id, struct cursor *body,
                       struct error *err)
{
    struct target target;

    if (!network->mux || type == MSG_VERDICT)
        return err_set(err, -EPROTO, "message %u came out of turn", type);
    if (type == MSG_OPENED)
        return on_opened(network, id, body, err);

    const char *host = cursor_str(body);
    uint32_t port = cursor_u32(body);
    if (!cursor_finished(body) || port > UINT16_MAX ||
        (type == MSG_CONNECT && (id >= CONNECTION_IDS || find_crossing(network, id))))
        return err_set(err, -EPROTO, "a request for a connection is malformed");
    target.port = (uint16_t)port;

    bool named = host_parse(host, strlen(host), &target.host);
    struct decision decision = !named                 ? deny("it is not a host name or an address")
                               : type == MSG_DATAGRAM ? deny("UDP is not carried")
                                                      : ask_proxy(network, id, &target);
    if (!decision.allowed)
        note_denial(network, named ? target_format(&target).text : host, decision.reason, "");
    if (!decision.allowed && type == MSG_CONNECT)
        give_verdict(network, id, false);
    return 0;
}

int network_fd(const struct network *network)
{
    return network->proxy.live ? network->proxy.fd : -1;
}

void network_reset(struct network *network)
{
    network_notice(network);
    shut(network, deny("the network is closed"));
}

static void lose_proxy(struct network *network)
{
    char words[300] = {0};

    if (read(network->proxy.log_fd, words, sizeof(words) - 1) < 0)
        *words = '\0';
    shut(network,
         deny("the network is closed, since its proxy has stopped%s%s", *words ? ": " : "", words));
    note_denial(network, "*", network->loss.reason, "");
}

void network_forget(struct network *network)
{
    EACH_CROSSING (crossing, network)
        release(crossing);
}

static void on_decision(struct network *network, uint32_t type, struct cursor *body)
{
    const char *target = cursor_str(body), *text = cursor_str(body);

    if (type == PROXY_DENIED) {
        note_denial(network, target, text, cursor_str(body));
    } else if (network->log) {
        unsigned labels = cursor_u32(body) & LABELS_ALL;
        json_t *fields = describe(target, "allow", "request", text);
        json_object_set_new(fields, "labels", labels_to_json(labels));
        log_decision(network, labels, fields);
    }
}

static void on_packet(struct network *network, uint32_t type, struct cursor *body)
{
    if (type == PROXY_DENIED || type == PROXY_ALLOWED) {
        on_decision(network, type, body);
    } else if (type == PROXY_ASK) {
        approvals_pending_add(&network->pending, network->log, network->proxy.fd, body);
    } else if (type == PROXY_WITHDRAWN) {
        approvals_pending_withdraw(&network->pending, cursor_u32(body));
    } else {
        struct crossing *crossing = find_crossing(network, cursor_u32(body));
        if (crossing && type == PROXY_DELIVERED)
            crossing->delivered = true;
        else if (crossing && type == PROXY_VERDICT && crossing->state == CROSSING_ASKED)
            settle(network, crossing, cursor_u32(body) != 0);
    }
}

void network_notice(struct network *network)
{
    AUTO_PACKET struct packet packet = {0};

    for (int i = 0; network->proxy.live && i < PACKETS_AT_ONCE; i++) {
        if (packet_receive(network->proxy.fd, &packet) < 0) {
            if (errno != EAGAIN)
                lose_proxy(network);
            return;
        }
        on_packet(network, packet.type, &packet.body);
    }
}

uint64_t network_advance(struct network *network)
{
    return approvals_pending_advance(&network->pending, network->log, network->proxy.fd);
}

bool network_is_settled(const struct network *network)
{
    EACH_CROSSING (crossing, network) {
        if (crossing->state != CROSSING_FREE && !crossing->delivered)
            return false;
    }
    return true;
}
