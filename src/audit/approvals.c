#include "audit/approvals.h"

#include "audit/approvals_index.h"
#include "base/clock.h"

#include <inttypes.h>

#define PENDING_MAX 32 /* of one task: a flood of questions is how a wrong one gets approved */

int64_t ask_date(const json_t *ask, const char *key)
{
    int64_t date_ms = 0;

    clock_parse(json_get_text(ask, key, ""), &date_ms);
    return date_ms;
}

bool ask_is(const json_t *ask, const char *state)
{
    return str_equal(json_get_text(ask, "state", ""), state);
}

bool ask_is_still(const json_t *ask, const char *state)
{
    return ask_is(ask, state) && clock_date_ms() < ask_date(ask, "expires");
}

bool ask_is_for_connection(const json_t *ask)
{
    return str_equal(json_get_text(json_object_get(ask, "action"), "kind", ""), "connection");
}

static int take_entry(struct asks *asks, json_t *entry)
{
    const char *id = json_get_text(entry, "approval", "");
    json_t *ask = json_object_get(asks->by_id, id);

    if (ask)
        return json_object_update_new(ask, json_pack("{s:O, s:O*, s:O*}", "state",
                                                     json_object_get(entry, "state"), "expires",
                                                     json_object_get(entry, "expires"), "scope",
                                                     json_object_get(entry, "scope")));
    if (json_object_set(asks->by_id, id, entry) < 0 || json_object_set(asks->open, id, entry) < 0)
        return -1;
    return json_object_set(asks->by_digest, json_get_text(entry, "digest", ""), entry);
}

int asks_refresh(struct asks *asks, struct log *log, struct error *err)
{
    json_auto_t *entries = json_array();
    const char *id;
    json_t *ask;
    void *next;

    if (!asks->by_id)
        *asks = (struct asks){json_object(), json_object(), json_object(), 0};
    int r = log_find_from(log, &asks->offset, (const char *const[]){"ask", "approval", NULL},
                          entries, err);
    for (size_t i = 0; r == 0 && i < json_array_size(entries); i++) {
        if (take_entry(asks, json_array_get(entries, i)) < 0)
            r = err_set(err, -ENOMEM, "out of memory");
    }
    json_object_foreach_safe (asks->open, next, id, ask) {
        if (!ask_is_still(ask, "pending"))
            json_object_del(asks->open, id);
    }
    if (r < 0)
        asks_done(asks); /* so that no denial is skipped */
    return r;
}

void asks_done(struct asks *asks)
{
    json_decref(asks->by_id);
    json_decref(asks->by_digest);
    json_decref(asks->open);
    *asks = (struct asks){0};
}

int ask_add(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
            struct approval *approval, struct error *err)
{
    snprintf(approval->id, sizeof(approval->id), "%.*s-%" PRIu64, (int)strcspn(log->task, "."),
             log->task, log->chain.entries);
    approval->state = APPROVAL_PENDING;
    approval->expires_ms = clock_date_ms() + (int64_t)timeout_ms;
    /* First, so that whoever sees the entry finds the question in the list. */
    int r = approvals_index_set(NULL, approval->id, approval->expires_ms, err);
    if (r < 0)
        return r;
    return log_add(log, "ask", 0,
                   json_pack("{s:s, s:s, s:s, s:s, s:I, s:O}", "approval", approval->id, "state",
                             "pending", "digest", digest, "expires",
                             clock_format(approval->expires_ms).text, "timeout_ms",
                             (json_int_t)timeout_ms, "action", action),
                   err);
}

void ask_list_again(const json_t *ask)
{
    struct error ignored; /* it is most likely listed already */

    approvals_index_set(NULL, json_get_text(ask, "approval", ""), ask_date(ask, "expires"),
                        &ignored);
}

/* Synced, so that a crash cannot let an approval be used twice, or undo a denial. */
int ask_change(struct log *log, const json_t *ask, const char *state, json_t *more,
               struct error *err)
{
    const char *id = json_get_text(ask, "approval", "");
    json_t *fields = json_pack("{s:s, s:s, s:s}", "approval", id, "state", state, "digest",
                               json_get_text(ask, "digest", ""));
    struct error ignored; /* the name then stays until it expires */

    json_object_update_new(fields, more);
    int r = log_add(log, "approval", 0, fields, err);
    if (r < 0)
        return r;
    if (ask_is(ask, "pending"))
        approvals_index_set(NULL, id, 0, &ignored);
    return str_equal(state, "withdrawn") ? 0 : log_sync(log, err);
}

/* Connections have bounds of their own, so that they cannot crowd out a task's other questions. */
static size_t count_pending(const struct asks *asks)
{
    size_t count = 0;
    const char *id;
    json_t *ask;

    json_object_foreach (asks->open, id, ask)
        count += !ask_is_for_connection(ask);
    return count;
}

static int request(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
                   struct approval *approval, struct error *err)
{
    AUTO_ASKS(asks);

    int r = asks_refresh(&asks, log, err);
    if (r < 0)
        return r;
    const json_t *latest = json_object_get(asks.by_digest, digest);
    bool approved = ask_is_still(latest, "approved"), denied = ask_is_still(latest, "denied");
    if (!*approval->id && ask_is_still(latest, "pending"))
        ask_list_again(latest);
    if (approved || denied || ask_is_still(latest, "pending")) {
        snprintf(approval->id, sizeof(approval->id), "%s", json_get_text(latest, "approval", ""));
        approval->state = approved ? APPROVAL_USED : denied ? APPROVAL_DENIED : APPROVAL_PENDING;
        approval->expires_ms = ask_date(latest, "expires");
        return approved ? ask_change(log, latest, "used", NULL, err) : 0;
    }
    /* If an identical request has used the approval, this one must ask for its own. */
    if (*approval->id && !ask_is(latest, "used")) {
        approval->state = APPROVAL_EXPIRED;
        return 0;
    }
    return count_pending(&asks) < PENDING_MAX
               ? ask_add(log, digest, action, timeout_ms, approval, err)
               : err_set(err, -EAGAIN, "the task has %d actions waiting for approval already",
                         PENDING_MAX);
}

int approvals_request(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
                      struct approval *approval, struct error *err)
{
    int r = log_lock(log, err);

    if (r < 0)
        return r;
    r = request(log, digest, action, timeout_ms, approval, err);
    approval->seen = log->chain.size;
    log_unlock(log);
    return r;
}

const char *approvals_explain(enum approval_state state)
{
    return state == APPROVAL_USED     ? "it was approved, for this once"
           : state == APPROVAL_DENIED ? APPROVAL_DENIED_REASON
                                      : "nobody approved it in time";
}

bool approvals_have_news(const struct log *log, const struct approval *approval)
{
    struct stat info;

    return clock_date_ms() >= approval->expires_ms || fstat(log->fd, &info) < 0 ||
           info.st_nlink == 0 || (uint64_t)info.st_size != approval->seen;
}
