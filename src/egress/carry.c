#include "egress/carry.h"

#include "base/clock.h"
#include "egress/approvals_wait.h"
#include "egress/credentials.h"
#include "egress/dial.h"
#include "egress/exchange.h"
#include "egress/proxy_tls.h"
#include "egress/sniff.h"

#include <inttypes.h>

/* A client of another protocol may be waiting for the server's greeting. */
#define EXPLAIN_MS 250
#define EXPLAIN_ON_WEB_MS 10000
/* A program that closes one connection and opens the next must find the first one gone. */
#define SLOT_WAIT_NS 200000000L

static bool on_web_port(const struct target *target)
{
    return target->port == 80 || target->port == 443;
}

/* A guest that is short of CPU time can take far longer than EXPLAIN_MS to send its request. */
static uint64_t patience_ms(const struct target *target)
{
    bool is_usually_web = target->port == 8000 || target->port == 8080 || target->port == 8443;

    return is_usually_web || on_web_port(target) ? EXPLAIN_ON_WEB_MS : EXPLAIN_MS;
}

static void refuse_as(struct connection *connection, enum sniffed kind, struct decision denial)
{
    if (kind == SNIFFED_TLS)
        tls_refuse(connection, &denial);
    else if (kind == SNIFFED_HTTP)
        connection_refuse(connection, 403, &denial);
    else
        connection_report(connection, &denial);
}

/* A denied connection that is likely to be HTTP or TLS is accepted, only to be told why. */
static void turn_away(struct connection *connection, struct decision denial)
{
    const struct target *target = &connection->target;
    uint64_t deadline = clock_ms() + patience_ms(target);
    bool explains = !target->host.is_address || on_web_port(target);
    enum sniffed kind = SNIFFED_TOO_LITTLE;
    struct host name;

    connection->is_refused = explains;
    connection->is_cut = !explains;
    connection_report(connection, &denial);
    connection->is_turned_away = true;
    connection_note_delivery(connection);
    connection_give_verdict(connection, explains);
    while (explains && kind <= SNIFFED_UNSURE && !connection->guest.ended &&
           connection_pump(connection, deadline))
        kind = sniff(connection->guest.in.data, connection->guest.in.len, &name);
    if (explains)
        refuse_as(connection, kind, denial);
    if (connection->is_accepted)
        connection_finish(connection);
}

/* Waits for the guest's first bytes to show what they are. Unless the connection must be `read`,
 * the server may speak meanwhile, and gets bytes that leave it unsure: `ret_passed` counts those.
 */
static enum sniffed identify(struct connection *connection, bool read, struct host *ret_name,
                             size_t *ret_passed)
{
    struct peer *guest = &connection->guest, *server = &connection->server;

    for (;;) {
        enum sniffed kind = sniff(guest->in.data, guest->in.len, ret_name);
        if (kind > SNIFFED_UNSURE)
            return kind;
        if (!read)
            peer_pass(server, guest);
        if (!read && kind == SNIFFED_UNSURE) {
            buffer_put(&server->out, guest->in.data + *ret_passed, guest->in.len - *ret_passed);
            *ret_passed = guest->in.len;
        }
        guest->finishing = server->ended;
        if (guest->ended)
            return guest->in.len > 0 || !read ? SNIFFED_OTHER : kind;
        if (!connection_pump(connection, NO_DEADLINE))
            return kind;
    }
}

static struct decision vet_protocol(const struct connection *connection, enum sniffed kind,
                                    const struct host *name, bool read, size_t passed)
{
    const struct host *host = &connection->target.host;

    if (kind == SNIFFED_OTHER && read)
        return deny("only HTTP and TLS are carried to a name's ports 80 and 443, or where a "
                    "secret, method or path applies");
    if (kind != SNIFFED_OTHER && passed > 0)
        return deny("the request's first line came in pieces, and some had already gone");
    if (kind == SNIFFED_TLS && connection->forwarder)
        return deny("the host's own proxy takes only plain HTTP for port 80");
    if (kind == SNIFFED_TLS && !str_equal(name->name, host->name) &&
        (*name->name || !host->is_address))
        return *name->name ? deny("the TLS hello (SNI) is for another host, %s", name->name)
                           : deny("the TLS hello names no host (SNI)");
    return (struct decision){.allowed = true};
}

static bool will_be_sealed(const struct connection *connection)
{
    struct proxy *proxy = connection->proxy;

    return labels_seal(labels_page_get(&proxy->labels_page) |
                       grant_labels_of(&proxy->grant, &connection->target));
}

/* `must_be_http` is false if the proxy ends TLS only so that an HTTP request cannot name another
 * site. Other protocols may then pass. */
static void speak_inside_tls(struct connection *connection, bool must_be_http)
{
    enum sniffed kind = SNIFFED_HTTP;
    size_t passed = 0;
    struct host name;
    struct decision decision;

    if (!tls_open(connection, &decision))
        return;
    if (!decision.allowed) {
        connection_refuse(connection, 502, &decision);
        return;
    }
    if (!must_be_http)
        kind = identify(connection, false, &name, &passed);
    if (kind <= SNIFFED_UNSURE)
        return;
    if (kind == SNIFFED_HTTP && passed > 0) {
        decision = vet_protocol(connection, kind, &name, false, passed);
        connection_refuse(connection, 403, &decision);
        return;
    }
    buffer_consume(&connection->guest.in, passed);
    if (kind == SNIFFED_HTTP)
        exchange_run(connection);
    else
        connection_relay(connection, NULL, NULL);
}

static void speak(struct connection *connection)
{
    const struct target *target = &connection->target;
    bool opens_tls = connection->by_request || credentials_guard_port(connection);
    bool read =
        opens_tls || connection->forwarder ||
        (on_web_port(target) && (!target->host.is_address || credentials_guard_host(connection)));
    size_t passed = 0;
    struct host name;

    /* A rule for an address is for whatever is there. */
    enum sniffed kind = read || !target->host.is_address
                            ? identify(connection, read, &name, &passed)
                            : SNIFFED_OTHER;
    if (kind <= SNIFFED_UNSURE)
        return;
    struct decision decision = vet_protocol(connection, kind, &name, read, passed);
    if (!decision.allowed) {
        refuse_as(connection, kind, decision);
        return;
    }
    buffer_consume(&connection->guest.in, passed);

    /* A name may lead to a front end that serves other sites too, and they are not cleared. */
    bool may_be_fronted = kind == SNIFFED_TLS && connection->cleared && !target->host.is_address;
    if (kind == SNIFFED_TLS &&
        (opens_tls || credentials_set_headers(connection) ||
         (may_be_fronted && connection->proxy->tls && will_be_sealed(connection)))) {
        speak_inside_tls(connection, read);
        return;
    }
    connection->cleared &= !may_be_fronted;
    if (kind == SNIFFED_HTTP)
        exchange_run(connection);
    else
        connection_relay(connection, NULL, NULL);
}

static struct decision take_slot(struct proxy *proxy)
{
    const struct policy *ceiling = proxy->grant.ceiling;
    uint64_t most = proxy_max_connections(proxy),
             highest = ceiling ? ceiling->max_connections : POLICY_MAX_CONNECTIONS;
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += (until.tv_nsec + SLOT_WAIT_NS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + SLOT_WAIT_NS) % 1000000000;
    if (sem_clockwait(&proxy->free_connections, CLOCK_MONOTONIC, &until) == 0)
        return (struct decision){.allowed = true};

    struct decision denial =
        deny("the sandbox has the %" PRIu64 " connections open that its policy allows", most);
    if (most < highest)
        snprintf(denial.flag, sizeof(denial.flag), "--max-connections %" PRIu64,
                 MIN(2 * most, highest));
    return denial;
}

/* If the server's answer would seal the sandbox, a TLS hello would do so before any request had
 * been sent. With TLS ended here, the one request goes through as it does in plain HTTP. */
static struct decision check_labels(struct connection *connection)
{
    struct proxy *proxy = connection->proxy;

    connection->cleared = decide_labels(&proxy->grant, &connection->target, LABELS_ALL).allowed;
    connection->by_request |= !connection->cleared && will_be_sealed(connection) && proxy->tls;
    return connection_check_labels(connection);
}

static struct decision check_limits(struct connection *connection)
{
    struct decision decision = check_labels(connection);

    return decision.allowed ? connection_check_transfer(connection) : decision;
}

/* A person is asked only for what nothing else forbids, and that can change during the wait. */
static struct decision admit(struct connection *connection)
{
    const struct grant *grant = &connection->proxy->grant;

    struct decision decision = decide_target(grant, &connection->target, NULL);
    bool is_listed = decision.allowed;
    if (!is_listed)
        decision = decide_unlisted(grant, &connection->target);
    connection->by_request = decision.by_request;
    if (decision.allowed)
        decision = check_limits(connection);
    if (is_listed || !decision.allowed)
        return decision;
    decision = approvals_wait_for_unlisted(connection);
    connection->is_approved = decision.allowed;
    return decision.allowed ? check_limits(connection) : decision;
}

void carry(struct connection *connection)
{
    struct proxy *proxy = connection->proxy;

    connection->guest.marks_end = true;
    struct decision decision = admit(connection);
    if (decision.allowed)
        decision = take_slot(proxy);
    if (!decision.allowed) {
        turn_away(connection, decision);
        return;
    }

    decision = dial(connection);
    bool connected = connection->server.fd >= 0;
    connection->labels = connected ? grant_labels_of(&proxy->grant, &connection->target) : 0;
    if (decision.allowed) {
        connection_report_allowed(connection, NULL);
        connection_give_verdict(connection, connected);
    }
    if (connected)
        speak(connection);
    sem_post(&proxy->free_connections);
    connection->is_cut |= !connected; /* for one that was accepted while it waited for a person */
    if (!connected && !decision.allowed)
        turn_away(connection, decision);
    else if (connection->is_accepted)
        connection_finish(connection);
}
