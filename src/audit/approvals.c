#include "audit/approvals.h"

#include "base/clock.h"

#include <inttypes.h>

#define PENDING_MAX 32 /* of one task: a flood of questions is how a wrong one gets approved */

/* Sets each "ask" under its id, with the "state" and "expires" that later entries have given it. */
static int read_asks(struct log *log, json_t *asks, struct error *err)
{
    json_auto_t *entries = json_array();

    int r = log_find(log, (const char *const[]){"ask", "approval", NULL}, entries, err);
    for (size_t i = 0; r == 0 && i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const char *id = json_get_text(entry, "approval", "");
        json_t *ask = json_object_get(asks, id);
        if (ask ? json_object_update_new(ask, json_pack("{s:O, s:O*}", "state",
                                                        json_object_get(entry, "state"), "expires",
                                                        json_object_get(entry, "expires"))) < 0
                : json_object_set(asks, id, entry) < 0)
            r = err_set(err, -ENOMEM, "out of memory");
    }
    return r;
}

static int64_t date_of(const json_t *entry, const char *key)
{
    int64_t date_ms = 0;

    clock_parse(json_get_text(entry, key, ""), &date_ms);
    return date_ms;
}

static bool is_live(const json_t *ask, const char *state)
{
    return str_equal(json_get_text(ask, "state", ""), state) &&
           clock_date_ms() < date_of(ask, "expires");
}

static int add_ask(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
                   struct approval *approval, struct error *err)
{
    snprintf(approval->id, sizeof(approval->id), "%.*s-%" PRIu64, TASK_ID_DIGITS, log->task,
             log->chain.entries);
    approval->state = APPROVAL_PENDING;
    approval->expires_ms = clock_date_ms() + (int64_t)timeout_ms;
    return log_add(log, "ask", 0,
                   json_pack("{s:s, s:s, s:s, s:s, s:I, s:O}", "approval", approval->id, "state",
                             "pending", "digest", digest, "expires",
                             clock_format(approval->expires_ms).text, "timeout_ms",
                             (json_int_t)timeout_ms, "action", action),
                   err);
}

/* Synced, so that a crash cannot let the approval be used twice. */
static int spend(struct log *log, const char *id, const char *digest, struct error *err)
{
    json_t *fields =
        json_pack("{s:s, s:s, s:s}", "approval", id, "state", "used", "digest", digest);

    int r = log_add(log, "approval", 0, fields, err);
    if (r < 0)
        return r;
    return log_sync(log, err);
}

static int request(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
                   struct approval *approval, struct error *err)
{
    json_auto_t *asks = json_object();
    json_t *ask, *latest = NULL;
    size_t pending = 0;
    const char *id;

    int r = read_asks(log, asks, err);
    if (r < 0)
        return r;
    json_object_foreach (asks, id, ask) {
        pending += is_live(ask, "pending");
        if (str_equal(json_get_text(ask, "digest", ""), digest))
            latest = ask;
    }
    bool approved = is_live(latest, "approved"), denied = is_live(latest, "denied");
    if (approved || denied || is_live(latest, "pending")) {
        snprintf(approval->id, sizeof(approval->id), "%s", json_get_text(latest, "approval", ""));
        approval->state = approved ? APPROVAL_USED : denied ? APPROVAL_DENIED : APPROVAL_PENDING;
        approval->expires_ms = date_of(latest, "expires");
        return approved ? spend(log, approval->id, digest, err) : 0;
    }
    /* If an identical request has used the approval, this one must ask for its own. */
    if (*approval->id && !str_equal(json_get_text(latest, "state", ""), "used")) {
        approval->state = APPROVAL_EXPIRED;
        return 0;
    }
    return pending < PENDING_MAX
               ? add_ask(log, digest, action, timeout_ms, approval, err)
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

const char *approvals_explain(const struct approval *approval)
{
    return approval->state == APPROVAL_USED     ? "it was approved, for this once"
           : approval->state == APPROVAL_DENIED ? "its approval was denied"
                                                : "nobody approved it in time";
}

bool approvals_have_news(const struct log *log, const struct approval *approval)
{
    struct stat info;

    return clock_date_ms() >= approval->expires_ms || fstat(log->fd, &info) < 0 ||
           info.st_nlink == 0 || (uint64_t)info.st_size != approval->seen;
}

static json_t *view(const struct task *task, const json_t *ask)
{
    return json_pack(
        "{s:O, s:O, s:O, s:O?, s:O, s:O, s:O, s:O, s:O}", "approvalID",
        json_object_get(ask, "approval"), "state", json_object_get(ask, "state"), "taskID",
        json_object_get(ask, "task"), "sandboxID", json_object_get(ask, "sandbox"), "prompt",
        json_object_get(task_root(task), "prompt"), "action", json_object_get(ask, "action"),
        "digest", json_object_get(ask, "digest"), "askedAt", json_object_get(ask, "time"),
        "expiresAt", json_object_get(ask, "expires"));
}

int approvals_list(const struct home *home, const char *owner, json_t *list, struct error *err)
{
    json_auto_t *ids = json_array();

    int r = task_list(home, owner, clock_date_ms() - (int64_t)POLICY_MAX_APPROVAL_MS, ids, err);
    for (size_t i = 0; r == 0 && i < json_array_size(ids); i++) {
        json_auto_t *asks = json_object();
        AUTO_TASK(task);
        const char *id;
        json_t *ask;
        /* One that is damaged can use no approval, and must not hide the others'. */
        if (task_open(&task, home, json_string_value(json_array_get(ids, i)), owner, err) < 0 ||
            read_asks(&task.log, asks, err) < 0)
            continue;
        json_object_foreach (asks, id, ask) {
            if (is_live(ask, "pending"))
                json_array_append_new(list, view(&task, ask));
        }
    }
    return r;
}

static int not_found(const struct ruling *ruling, struct error *err)
{
    return err_set(err, -ENOENT,
                   "the approval '%.60s' was not found; 'cloche approvals' lists them", ruling->id);
}

static int decide(struct task *task, const struct ruling *ruling, json_t **ret_view,
                  struct error *err)
{
    json_auto_t *asks = json_object();

    int r = read_asks(&task->log, asks, err);
    if (r < 0)
        return r;
    json_t *ask = json_object_get(asks, ruling->id);
    const char *state = json_get_text(ask, "state", ""), *digest = json_get_text(ask, "digest", "");
    if (!ask)
        return not_found(ruling, err);
    /* One that has been given can still be taken back, until it is used. */
    if (!is_live(ask, "pending") && (ruling->approves || !is_live(ask, "approved")))
        return err_set(err, -EBUSY, "the approval %s %s %s already", ruling->id,
                       str_equal(state, "pending") ? "has" : "was",
                       str_equal(state, "pending") ? "expired" : state);
    if (ruling->digest && !str_equal(ruling->digest, digest))
        return err_set(err, -EBUSY, "the approval %s is for a request with another digest",
                       ruling->id);

    /* The agent gets the whole time again, in which to come back for the answer. */
    json_auto_t *change =
        json_pack("{s:s, s:s, s:s, s:s, s:s}", "approval", ruling->id, "state",
                  ruling->approves ? "approved" : "denied", "digest", digest, "by",
                  ruling->owner ? "approver" : "operator", "expires",
                  clock_format(clock_date_ms() + json_get_int(ask, "timeout_ms")).text);
    r = log_add(&task->log, "approval", 0, json_incref(change), err);
    if (r < 0)
        return r;
    r = log_sync(&task->log, err);
    if (r < 0)
        return r;
    if (json_object_update(ask, change) == 0)
        *ret_view = view(task, ask);
    return 0;
}

int approvals_decide(const struct home *home, const struct ruling *ruling, json_t **ret_view,
                     struct error *err)
{
    char task_id[TASK_ID_DIGITS + 1];
    AUTO_TASK(task);

    snprintf(task_id, sizeof(task_id), "%s", ruling->id);
    int r = task_open(&task, home, task_id, ruling->owner, err);
    if (r == 0)
        r = log_lock(&task.log, err);
    if (r < 0)
        return r == -ENOENT ? not_found(ruling, err) : r;
    r = decide(&task, ruling, ret_view, err);
    log_unlock(&task.log);
    return r;
}
