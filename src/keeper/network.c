#include "keeper/network.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/packet.h"
#include "egress/proxy_protocol.h"
#include "keeper/network_plan.h"

#include <poll.h>
#include <sys/socket.h>

#define PACKETS_AT_ONCE 256
#define MINUTE_MS 60000
#define PROXY_TEXT_BYTES 400 /* a reason, a flag, or the start of a request */
#define PUBLIC_CEILING \
    "{\"allow\": [\"*:*\", \"0.0.0.0/0:*\", \"[::/0]:*\"], \"max_connections\": 256}"

static const char *const refusals[REFUSAL_COUNT] = {
    [REFUSAL_NO_NAME] = "it is not a host name or an address",
    [REFUSAL_UDP] = "UDP is not carried",
    [REFUSAL_TOO_MANY] = "the sandbox has too many connections at once",
};

static bool is_in_task(const struct network *network)
{
    return network->log && !network->log->is_own;
}

static bool uses_secrets(const struct network *network)
{
    return network->opens_tls && network->secrets.guards_hosts;
}

static int start_proxy(struct network *network, struct error *err)
{
    bool has_secrets = uses_secrets(network);

    AUTO_CLOSE int secrets_fd = has_secrets ? secrets_holder_attach(&network->secrets, err) : -1;
    if (has_secrets && secrets_fd < 0)
        return secrets_fd;
    int r = labels_page_share(&network->labels_page, err);
    if (r < 0)
        return r;
    network->labels_page.page->connections = 0;
    const struct proxy_order order = {&network->start, &network->labels_page, secrets_fd,
                                      network->opens_tls, network->cpu_milli};
    return proxy_jail_start(&network->proxy, &order, err);
}

int network_load_keyring(struct network *network, bool *ret_needs_proxy, struct error *err)
{
    int r = secrets_holder_load(&network->secrets, ret_needs_proxy, err);

    if (network->labels_page.page)
        network->labels_page.page->keyring_generation++;
    return r;
}

int network_open(struct network *network, struct relay_link *link,
                 const struct network_order *order, struct buffer *for_guest, struct error *err)
{
    /* As a task's sandboxes do, and those of one `cloche mcp`. */
    bool shares_labels = is_in_task(network) || (network->log && !order->may_get_rules);
    AUTO_BUFFER struct buffer trust = {0};
    struct network_plan plan = {.for_guest = for_guest,
                                .for_proxy = &network->start,
                                .trust = &trust,
                                .secrets = &network->secrets,
                                .may_change = order->may_change,
                                .may_get_rules = order->may_get_rules,
                                .may_seal =
                                    labels_page_get(&network->labels_page) == LABEL_PRIVATE ||
                                    (order->may_change && shares_labels),
                                .is_audited = network->log != NULL};
    bool takes_public = !*order->ceiling && order->public_only;

    network->link = link;
    network->cpu_milli = order->cpu_milli;
    int r = network_load_keyring(network, &(bool){0}, err);
    if (r == 0)
        r = network_plan_make(&plan, order->policy, takes_public ? PUBLIC_CEILING : order->ceiling,
                              err);
    network->pending.timeout_ms = plan.approval_ms;
    network->opens_tls = plan.opens_tls && plan.has_rules;
    if (r == 0 && plan.has_rules)
        r = start_proxy(network, err);
    if (r < 0) {
        buffer_done(&network->start);
        network->loss = deny("the network is closed: %.300s", err->text);
        return r;
    }
    buffer_done(&network->trust);
    network->trust = trust;
    trust.data = NULL;
    return 0;
}

void network_flush_log(struct network *network, bool is_last)
{
    network_notice(network);
    network_log_flush(&network->entries, network->log, is_last);
}

void network_close(struct network *network)
{
    network_flush_log(network, true);
    network_log_done(&network->entries);
    proxy_jail_stop(&network->proxy);
    approvals_pending_clear(&network->pending);
    approvals_unlisted_done(&network->unlisted);
    labels_page_done(&network->labels_page);
    secrets_holder_done(&network->secrets);
    buffer_done(&network->start);
    buffer_done(&network->trust);
    denials_done(&network->denials);
}

static void give_verdict(struct network *network, uint32_t id, bool accepted)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, id);
    buffer_put_u32(&body, accepted);
    relay_link_order(network->link, RELAY_VERDICT, &body, NULL, 0);
}

/* The connections that were open end by themselves, since their other ends have gone. */
static void stop_proxy(struct network *network)
{
    if (network->proxy.live)
        relay_link_order(network->link, RELAY_PROXY_GONE, NULL, NULL, 0);
    proxy_jail_stop(&network->proxy);
    approvals_pending_clear(&network->pending);
    network->unlisted.count = 0;
    network->undelivered = 0;
}

static void shut(struct network *network, struct decision why)
{
    stop_proxy(network);
    buffer_done(&network->start);
    network->loss = why;
}

static void note_denial(struct network *network, const char *target, const char *reason,
                        const char *flag)
{
    denials_add(&network->denials, target, reason, flag);
    network_log_denial(&network->entries, network->log, target, reason);
}

static void note_loss(struct network *network)
{
    uint64_t *times = network->lost_ms;

    memmove(times, times + 1, (PROXY_LOSSES_PER_MINUTE - 1) * sizeof(*times));
    times[PROXY_LOSSES_PER_MINUTE - 1] = clock_ms();
}

/* A proxy is joined to one cloche-secrets for life, so the next proxy brings the next of those. */
static void replace_secrets(struct network *network)
{
    stop_proxy(network);
    note_loss(network);
    note_denial(network, "*", "cloche-secrets stopped, so it and the proxy are replaced", "");
}

static struct decision provide_proxy(struct network *network)
{
    uint64_t oldest_ms = network->lost_ms[0];
    struct error err;

    if (network->proxy.live)
        return (struct decision){.allowed = true};
    if (network->start.len == 0)
        return network->loss;
    if (oldest_ms && clock_ms() - oldest_ms < MINUTE_MS)
        return deny("the network is closed for up to a minute, since its proxy has stopped %d "
                    "times within one",
                    PROXY_LOSSES_PER_MINUTE);
    if (start_proxy(network, &err) == 0)
        return (struct decision){.allowed = true};
    note_loss(network);
    return deny("the network is closed: %.300s", err.text);
}

static struct decision ask_proxy(struct network *network, uint32_t id, const char *host,
                                 uint32_t port)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    AUTO_BUFFER struct buffer body = {0};
    struct error err;

    /* Before the lookup, which is itself a message to the outside. */
    if (is_in_task(network) && log_refresh(network->log, &err) < 0)
        shut(network, deny("the network is closed: %.300s", err.text));
    if (network->proxy.live && poll(&(struct pollfd){network->proxy.fd, 0, 0}, 1, 0) > 0)
        network_notice(network); /* it has just ended */
    if (network->proxy.live && uses_secrets(network) && !network->secrets.is_clients &&
        secrets_holder_has_died(&network->secrets))
        replace_secrets(network);
    struct decision decision = provide_proxy(network);
    if (!decision.allowed)
        return decision;

    buffer_put_u32(&body, id);
    size_t id_bytes = body.len;
    buffer_put_str(&body, host);
    buffer_put_u32(&body, port);
    if (network->undelivered == CONNECTIONS_MAX ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        packet_send(network->proxy.fd, PROXY_CONNECT, &body, &ends[1], 1) < 0)
        return deny("%s", refusals[REFUSAL_TOO_MANY]);
    network->undelivered++;
    mux_widen(ends[1]);
    body.len = id_bytes;
    relay_link_order(network->link, RELAY_CROSSING, &body, &ends[0], 1);
    return (struct decision){.allowed = true};
}

/* The proxy parses the host's name again, and stops if it is none. */
static int on_connect(struct network *network, struct cursor *body, struct error *err)
{
    uint32_t id = cursor_u32(body);
    uint32_t port = cursor_u32(body);
    const char *host = relay_link_take_text(body);
    const char *target = relay_link_take_text(body);

    if (!cursor_finished(body) || id >= CONNECTION_IDS || port > UINT16_MAX)
        return err_set(err, -EPROTO, "a request for a connection is malformed");
    struct decision decision = ask_proxy(network, id, host, port);
    if (!decision.allowed) {
        note_denial(network, target, decision.reason, "");
        give_verdict(network, id, false);
    }
    return 0;
}

static int on_refused(struct network *network, struct cursor *body, struct error *err)
{
    uint32_t refusal = cursor_u32(body);
    const char *target = relay_link_take_text(body);

    if (!cursor_finished(body) || refusal >= REFUSAL_COUNT)
        return err_set(err, -EPROTO, "a refusal of a connection is malformed");
    note_denial(network, target, refusals[refusal], "");
    return 0;
}

static int on_unlisted(struct network *network, struct cursor *body, struct error *err)
{
    uint32_t count = cursor_u32(body);

    if (!cursor_finished(body))
        return err_set(err, -EPROTO, "a count of refusals is malformed");
    network->denials.dropped += count;
    if (network->log && count > 0)
        log_budget_omit_denials(&network->entries.budget, count);
    return 0;
}

int network_on_request(struct network *network, enum relay_request type, struct cursor *body,
                       struct error *err)
{
    if (type == RELAY_CONNECT)
        return on_connect(network, body, err);
    if (type == RELAY_REFUSED)
        return on_refused(network, body, err);
    return on_unlisted(network, body, err);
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
    words[strcspn(words, "\n")] = '\0';
    stop_proxy(network);
    note_loss(network);
    struct decision why =
        deny("the proxy stopped, which cut the open connections, and is replaced%s%s",
             *words ? ": " : "", words);
    note_denial(network, "*", why.reason, "");
}

/* Fails the cursor unless the string fits in `size` bytes. */
static const char *take_short(struct cursor *body, size_t size)
{
    const char *text = cursor_str(body);

    body->failed |= strlen(text) >= size;
    return text;
}

static bool on_denied(struct network *network, struct cursor *body)
{
    const char *target = take_short(body, sizeof(struct target_text));
    const char *reason = take_short(body, PROXY_TEXT_BYTES);
    const char *flag = take_short(body, PROXY_TEXT_BYTES);

    if (!cursor_finished(body))
        return false;
    note_denial(network, target, reason, flag);
    return true;
}

static bool on_allowed(struct network *network, struct cursor *body)
{
    struct allowance allowance = {.connection = cursor_u32(body)};
    struct error err;

    allowance.target = take_short(body, sizeof(struct target_text));
    allowance.request = take_short(body, PROXY_TEXT_BYTES);
    allowance.labels = cursor_u32(body) & LABELS_ALL;
    if (!cursor_finished(body) || !network->log)
        return false;
    if (network_log_allowance(&network->entries, network->log, &allowance, &err) < 0) {
        shut(network, deny("the network is closed: %.300s", err.text));
        note_denial(network, "*", network->loss.reason, "");
    }
    return true;
}

static struct asker asker_of(struct network *network)
{
    return (struct asker){network->log, network->proxy.fd, network->pending.timeout_ms,
                          labels_page_get(&network->labels_page)};
}

/* Returns whether the packet was within the rules. */
static bool on_packet(struct network *network, uint32_t type, struct cursor *body)
{
    const struct asker asker = asker_of(network);
    uint32_t id;

    switch (type) {
    case PROXY_DENIED:
        return on_denied(network, body);
    case PROXY_ALLOWED:
        return on_allowed(network, body);
    case PROXY_ASK:
        approvals_pending_add(&network->pending, &asker, body);
        break;
    case PROXY_ASK_UNLISTED:
        approvals_unlisted_add(&network->unlisted, &asker, body);
        break;
    case PROXY_WITHDRAWN:
        id = cursor_u32(body);
        approvals_pending_withdraw(&network->pending, id);
        approvals_unlisted_withdraw(&network->unlisted, id);
        break;
    case PROXY_VERDICT:
        id = cursor_u32(body);
        give_verdict(network, id, cursor_u32(body) != 0);
        break;
    case PROXY_UNREAD:
        network_log_unread(&network->entries, network->log, cursor_u32(body));
        break;
    case PROXY_DELIVERED:
        network_log_unread(&network->entries, network->log, cursor_u32(body));
        network->undelivered -= network->undelivered > 0;
        break;
    default:
        return false;
    }
    return !body->failed;
}

void network_notice(struct network *network)
{
    AUTO_PACKET struct packet packet = {0};

    for (int i = 0; network->proxy.live && i < PACKETS_AT_ONCE; i++) {
        int r = packet_receive(network->proxy.fd, &packet);
        if (r < 0 && errno == EAGAIN)
            return;
        if (r < 0 || packet.fd_count > 0 || !on_packet(network, packet.type, &packet.body))
            lose_proxy(network);
    }
}

uint64_t network_advance(struct network *network)
{
    uint64_t for_log = network_log_advance(&network->entries, network->log);
    const struct asker asker = asker_of(network);
    uint64_t for_requests = approvals_pending_advance(&network->pending, &asker);
    uint64_t for_connections = approvals_unlisted_advance(&network->unlisted, &asker);

    return MIN(for_log, MIN(for_requests, for_connections));
}

bool network_awaits_person(const struct network *network)
{
    return network->unlisted.count > 0;
}

bool network_is_settled(const struct network *network)
{
    return network->undelivered == 0;
}

bool network_is_in_use(struct network *network)
{
    network_notice(network);
    if (!network_is_settled(network))
        return true;
    if (network->proxy.live && network->labels_page.page->connections > 0)
        return true;
    return approvals_unlisted_are_open(&network->unlisted, network->log);
}
