#include "egress/approvals_wait.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/packet.h"
#include "egress/dial.h"
#include "egress/proxy_tls.h"
#include "wire/protocol.h"

#include <poll.h>

#define LOOK_EVERY_MS 50
/* An answer that the keeper has already comes sooner, so the connection behaves as under a rule. */
#define ACCEPT_AFTER_MS 100
#define WAITERS_MAX CONNECTIONS_MAX /* the keeper allows fewer to wait for long */

static struct waiter {
    uint32_t ticket; /* 0 if the place is free */
    bool answered;
    struct decision decision;
} waiters[WAITERS_MAX];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct waiter *take_place(void)
{
    static uint32_t last_ticket;
    struct waiter *found = NULL;

    pthread_mutex_lock(&lock);
    for (struct waiter *waiter = waiters; !found && waiter < waiters + WAITERS_MAX; waiter++) {
        if (!waiter->ticket)
            *(found = waiter) = (struct waiter){.ticket = ++last_ticket ?: ++last_ticket};
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void approvals_wait_on_answer(struct cursor *body)
{
    uint32_t ticket = cursor_u32(body);
    bool allowed = cursor_u32(body) != 0;
    struct decision decision = deny("%s", cursor_str(body));

    decision.allowed = allowed && cursor_finished(body);
    pthread_mutex_lock(&lock);
    for (struct waiter *waiter = waiters; waiter < waiters + WAITERS_MAX; waiter++) {
        if (waiter->ticket == ticket)
            *waiter = (struct waiter){ticket, true, decision};
    }
    pthread_mutex_unlock(&lock);
}

static bool send_question(const struct connection *connection, uint32_t ticket,
                          const struct http_head *request, const struct buffer *body)
{
    AUTO_BUFFER struct buffer head = {0};
    AUTO_BUFFER struct buffer question = {0};
    struct digest digest;
    char origin[sizeof(struct target_text) + sizeof("https://")];

    snprintf(origin, sizeof(origin), "http%s://%s", connection->guest.tls ? "s" : "",
             target_format(&connection->target).text);
    http_put_head(&head, request);
    digest_init(&digest);
    digest_add(&digest, head.data, head.len);
    digest_add(&digest, body->data, body->len);

    buffer_put_u32(&question, ticket);
    buffer_put_str(&question, origin);
    buffer_put_str(&question, buffer_text(&head) ?: "");
    buffer_put_str(&question, digest_finish(&digest).text);
    buffer_put_u64(&question, body->len);
    buffer_put(&question, body->data, MIN(body->len, ASK_SHOWN_BYTES));
    return !head.failed && packet_send(KEEPER_FD, PROXY_ASK, &question, NULL, 0) == 0;
}

static void free_place(struct waiter *waiter)
{
    pthread_mutex_lock(&lock);
    waiter->ticket = 0;
    pthread_mutex_unlock(&lock);
}

/* A client that has stopped sending has most likely given up, and can ask again. */
static struct decision wait_for_answer(struct connection *connection, struct waiter *waiter)
{
    AUTO_BUFFER struct buffer ticket = {0};
    struct pollfd guest = {connection->guest.fd, POLLRDHUP, 0};
    struct decision open = {.allowed = true};
    uint64_t accept_at_ms = clock_ms() + ACCEPT_AFTER_MS;

    for (int pause_ms = 1; open.allowed && poll(&guest, 1, pause_ms) == 0;
         pause_ms = MIN(2 * pause_ms, LOOK_EVERY_MS)) {
        pthread_mutex_lock(&lock);
        struct waiter seen = *waiter;
        pthread_mutex_unlock(&lock);
        if (seen.answered)
            return seen.decision;
        if (clock_ms() >= accept_at_ms)
            connection_give_verdict(connection, true);
        open = connection_check_labels(connection);
    }
    buffer_put_u32(&ticket, waiter->ticket);
    packet_send(KEEPER_FD, PROXY_WITHDRAWN, &ticket, NULL, 0);
    if (!open.allowed)
        return open;
    return deny(
        "its client left while it waited for an approval; the same request can still use that");
}

static struct decision dial_again(struct connection *connection)
{
    unsigned labels = connection->labels;

    connection->labels = 0; /* the host's own proxy is about to speak, and not the target */
    struct decision decision = connection_check_labels(connection);
    if (decision.allowed)
        decision = dial(connection);
    connection->labels = labels;
    if (decision.allowed && connection->server.fd < 0)
        return deny("it was approved, but the server does not answer any more");
    return decision.allowed && connection->guest.tls ? tls_connect(connection) : decision;
}

struct decision approvals_wait_for(struct connection *connection, const struct http_head *request,
                                   const struct buffer *body)
{
    struct waiter *waiter = take_place();

    if (!waiter)
        return deny("no approval could be asked for");
    peer_done(&connection->server);
    connection->server = (struct peer){.fd = -1};
    struct decision decision = send_question(connection, waiter->ticket, request, body)
                                   ? wait_for_answer(connection, waiter)
                                   : deny("no approval could be asked for");
    free_place(waiter);
    return decision.allowed ? dial_again(connection) : decision;
}

struct decision approvals_wait_for_unlisted(struct connection *connection)
{
    AUTO_BUFFER struct buffer question = {0};
    struct decision decision = deny("no approval could be asked for");
    struct waiter *waiter = take_place();

    if (!waiter)
        return decision;
    buffer_put_u32(&question, waiter->ticket);
    buffer_put_str(&question, target_format(&connection->target).text);
    if (packet_send(KEEPER_FD, PROXY_ASK_UNLISTED, &question, NULL, 0) == 0)
        decision = wait_for_answer(connection, waiter);
    free_place(waiter);
    return decision;
}
