#include "keeper/approvals_unlisted.h"

#include "audit/host_origin.h"
#include "base/clock.h"
#include "base/packet.h"
#include "egress/proxy_protocol.h"

/* A flood of names must not hide an honest question. So one domain gets only half of a sandbox's
 * places, a third of them are kept for connections that stay to wait, and a question that nothing
 * has come back for gives way to one of those. */
#define QUESTIONS_MAX 24
#define QUESTIONS_AT_ONCE 16
#define QUEUED_MAX 32
#define PATIENT_MS 1000
#define STALE_MS 30000

#define EACH_WAITER(waiter, unlisted)                             \
    for (struct unlisted_waiter * (waiter) = (unlisted)->waiters; \
         (waiter) < (unlisted)->waiters + (unlisted)->count; (waiter)++)

void asker_answer(const struct asker *asker, uint32_t ticket, bool allowed, const char *reason)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, ticket);
    buffer_put_u32(&body, allowed);
    buffer_put_str(&body, reason);
    packet_send(asker->proxy_fd, PROXY_ANSWER, &body, NULL, 0);
}

bool asker_can_ask(const struct asker *asker, uint32_t ticket)
{
    if (asker->log && asker->log->is_stored)
        return true;
    asker_answer(asker, ticket, false,
                 "it needs an approval, and the sandbox has no task or log in which to ask");
    return false;
}

/* A name's last two labels. All addresses count as one domain. */
static const char *domain_of(const struct host *host)
{
    const char *last = strrchr(host->name, '.');
    const char *before = last ? memrchr(host->name, '.', (size_t)(last - host->name)) : NULL;

    return host->is_address ? "" : before ? before + 1 : host->name;
}

static bool share_domain(const struct host *first, const struct host *second)
{
    return str_equal(domain_of(first), domain_of(second));
}

static bool is_ours(const json_t *ask, const struct log *log)
{
    return ask_is_for_connection(ask) && str_equal(json_get_text(ask, "sandbox", ""), log->sandbox);
}

static bool is_stale(struct approvals_unlisted *unlisted, const char *id, const json_t *ask)
{
    EACH_WAITER(waiter, unlisted)
    {
        if (str_equal(waiter->question, id))
            return false;
    }
    return clock_date_ms() - ask_date(ask, "time") >= STALE_MS;
}

/* The open questions of the sandbox, or of one of its domains. */
struct crowd {
    size_t count;
    const json_t *stale; /* the oldest that nothing waits for */
};

static struct crowd find_crowd(struct approvals_unlisted *unlisted, const struct log *log,
                               const struct host *domain)
{
    struct crowd crowd = {0};
    struct target target;
    const char *id;
    json_t *ask;

    json_object_foreach (unlisted->asks.open, id, ask) {
        const char *text = json_get_text(json_object_get(ask, "action"), "target", "");
        if (!is_ours(ask, log) || !target_parse(text, strlen(text), &target) ||
            (domain && !share_domain(&target.host, domain)))
            continue;
        crowd.count++;
        if (!crowd.stale && is_stale(unlisted, id, ask))
            crowd.stale = ask;
    }
    return crowd;
}

/* Returns 1 if there is room for this waiter's question, and 0 if there is not yet. */
static int make_room(struct approvals_unlisted *unlisted, struct log *log,
                     const struct unlisted_waiter *waiter, struct error *err)
{
    bool is_patient = clock_ms() - waiter->since_ms >= PATIENT_MS;
    size_t most = is_patient ? QUESTIONS_MAX : QUESTIONS_AT_ONCE;

    struct crowd crowd = find_crowd(unlisted, log, &waiter->target.host);
    if (crowd.count < most / 2) {
        crowd = find_crowd(unlisted, log, NULL);
        if (crowd.count < most)
            return 1;
    }
    if (!is_patient || !crowd.stale)
        return 0;
    int r = ask_change(log, crowd.stale, "withdrawn", NULL, err);
    return r < 0 ? r : 1;
}

static int ask(struct approvals_unlisted *unlisted, const struct asker *asker,
               struct unlisted_waiter *waiter, struct error *err)
{
    struct approval approval;

    *waiter->question = '\0';
    int r = make_room(unlisted, asker->log, waiter, err);
    if (r <= 0)
        return r;
    json_auto_t *action = json_pack("{s:s, s:s}", "kind", "connection", "target",
                                    target_format(&waiter->target).text);
    host_origin_describe(asker->log, &waiter->target.host, asker->labels, action);
    r = ask_add(asker->log, waiter->digest.text, action, asker->timeout_ms, &approval, err);
    if (r < 0)
        return r;
    memcpy(waiter->question, approval.id, sizeof(approval.id));
    return asks_refresh(&unlisted->asks, asker->log, err);
}

/* Returns an enum approval_state. */
static int consult(struct approvals_unlisted *unlisted, const struct asker *asker,
                   struct unlisted_waiter *waiter, struct error *err)
{
    const json_t *latest = json_object_get(unlisted->asks.by_digest, waiter->digest.text);
    const json_t *own = json_object_get(unlisted->asks.by_id, waiter->question);
    const char *id = json_get_text(latest, "approval", "");
    bool is_for_life = str_equal(json_get_text(latest, "scope", ""), "sandbox");
    int r;

    if (ask_is(latest, "denied"))
        return APPROVAL_DENIED;
    /* "Once" is for all that were waiting together. */
    if (ask_is(own, "used") || (ask_is(latest, "approved") && is_for_life))
        return APPROVAL_USED;
    if (ask_is_still(latest, "approved")) {
        r = ask_change(asker->log, latest, "used", NULL, err);
        if (r == 0)
            r = asks_refresh(&unlisted->asks, asker->log, err);
        return r < 0 ? r : APPROVAL_USED;
    }
    if (ask_is_still(latest, "pending")) {
        if (own != latest)
            ask_list_again(latest);
        snprintf(waiter->question, sizeof(waiter->question), "%s", id);
        return APPROVAL_PENDING;
    }
    if (own || clock_ms() - waiter->since_ms >= asker->timeout_ms)
        return APPROVAL_EXPIRED;
    r = ask(unlisted, asker, waiter, err);
    return r < 0 ? r : APPROVAL_PENDING;
}

static void drop(struct approvals_unlisted *unlisted, struct unlisted_waiter *waiter)
{
    size_t later = (size_t)(unlisted->waiters + --unlisted->count - waiter);

    memmove(waiter, waiter + 1, later * sizeof(*waiter));
}

/* Answers those that can be answered, from the waiter `next` on. */
static void settle(struct approvals_unlisted *unlisted, const struct asker *asker, size_t next)
{
    struct error err;

    int locked = log_lock(asker->log, &err);
    int read = locked < 0 ? locked : asks_refresh(&unlisted->asks, asker->log, &err);
    while (next < unlisted->count) {
        struct unlisted_waiter *waiter = &unlisted->waiters[next];
        int state = read < 0 ? read : consult(unlisted, asker, waiter, &err);
        if (state == APPROVAL_PENDING) {
            next++;
            continue;
        }
        read = MIN(state, 0);
        asker_answer(asker, waiter->ticket, state == APPROVAL_USED,
                     state < 0 ? err.text : approvals_explain((enum approval_state)state));
        drop(unlisted, waiter);
    }
    if (locked == 0)
        log_unlock(asker->log);
}

static bool may_wait(struct approvals_unlisted *unlisted, const struct unlisted_waiter *newcomer)
{
    size_t queued = 0, of_domain = 0;

    EACH_WAITER(waiter, unlisted)
    {
        queued += !*waiter->question;
        of_domain +=
            !*waiter->question && share_domain(&waiter->target.host, &newcomer->target.host);
    }
    return unlisted->count <= UNLISTED_WAITERS_MAX &&
           (*newcomer->question || (queued <= QUEUED_MAX && of_domain <= QUEUED_MAX / 2));
}

void approvals_unlisted_add(struct approvals_unlisted *unlisted, const struct asker *asker,
                            struct cursor *question)
{
    size_t place = unlisted->count;
    struct unlisted_waiter *waiter = &unlisted->waiters[place];
    struct digest digest;

    *waiter = (struct unlisted_waiter){cursor_u32(question), .since_ms = clock_ms()};
    const char *text = cursor_str(question);
    question->failed |= !target_parse(text, strlen(text), &waiter->target);
    if (question->failed || !asker_can_ask(asker, waiter->ticket))
        return;
    digest_init(&digest);
    digest_add_str(&digest, asker->log->sandbox);
    digest_add_str(&digest, target_format(&waiter->target).text);
    waiter->digest = digest_finish(&digest);

    unlisted->count++;
    settle(unlisted, asker, place);
    if (unlisted->count == place || may_wait(unlisted, waiter))
        return;
    asker_answer(asker, waiter->ticket, false,
                 "no rule allows it, and too many connections wait for an approval already");
    drop(unlisted, waiter);
}

void approvals_unlisted_withdraw(struct approvals_unlisted *unlisted, uint32_t ticket)
{
    EACH_WAITER(waiter, unlisted)
    {
        if (waiter->ticket == ticket) {
            drop(unlisted, waiter);
            return;
        }
    }
}

uint64_t approvals_unlisted_advance(struct approvals_unlisted *unlisted, const struct asker *asker)
{
    if (unlisted->count > 0 && clock_ms() >= unlisted->next_look_ms) {
        settle(unlisted, asker, 0);
        unlisted->next_look_ms = clock_ms() + APPROVAL_POLL_MS;
    }
    return unlisted->count > 0 ? unlisted->next_look_ms : NO_DEADLINE;
}

bool approvals_unlisted_are_open(struct approvals_unlisted *unlisted, struct log *log)
{
    struct error ignored; /* nobody can answer in a log that cannot be read */
    const char *id;
    json_t *ask;

    if (json_object_size(unlisted->asks.open) == 0)
        return false;
    asks_refresh(&unlisted->asks, log, &ignored);
    json_object_foreach (unlisted->asks.open, id, ask) {
        if (is_ours(ask, log))
            return true;
    }
    return false;
}

void approvals_unlisted_abandon(struct approvals_unlisted *unlisted, struct log *log)
{
    struct error ignored; /* they then stay until they expire */
    const char *id;
    json_t *ask;

    if (json_object_size(unlisted->asks.open) == 0 || log_lock(log, &ignored) < 0)
        return;
    asks_refresh(&unlisted->asks, log, &ignored);
    json_object_foreach (unlisted->asks.open, id, ask) {
        if (is_ours(ask, log))
            ask_change(log, ask, "withdrawn", NULL, &ignored);
    }
    log_unlock(log);
}

void approvals_unlisted_done(struct approvals_unlisted *unlisted)
{
    asks_done(&unlisted->asks);
    unlisted->count = 0;
}
