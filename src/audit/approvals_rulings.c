#include "audit/approvals_rulings.h"

#include "audit/approvals.h"
#include "audit/approvals_index.h"
#include "audit/log_reader.h"
#include "audit/sandbox_log.h"
#include "base/clock.h"

/* The log that an approval was asked in. */
struct place {
    struct task task; /* only its `log` is set for a sandbox's own */
    struct sandbox_log_info sandbox;
    json_t *first; /* of a sandbox's own log. A run's may have a prompt */
    const char *owner, *prompt;
    struct asks asks;
};

static void place_done(struct place *place)
{
    task_close(&place->task);
    asks_done(&place->asks);
    json_decref(place->first);
}

#define AUTO_PLACE(name) AUTO(place_done) struct place name = {.task = TASK_NONE}

static int open_place(struct place *place, const struct home *home, const char *approval,
                      const char *owner, struct error *err)
{
    char id[LOG_ID_BYTES];

    snprintf(id, sizeof(id), "%.*s", (int)strcspn(approval, "-."), approval);
    if (log_is_sandbox_id(id)) {
        place->owner = place->sandbox.owner;
        int r = sandbox_log_open(&place->task.log, home, id, owner, &place->sandbox, err);
        if (r < 0)
            return r;
        place->first = log_read_first(&place->task.log);
        place->prompt = json_get_text(place->first, "prompt", "");
        return place->task.log.is_own ? 0 : err_set(err, -ENOENT, "it is in a task");
    }
    int r = task_open(&place->task, home, id, owner, err);
    if (r < 0)
        return r;
    place->owner = json_get_text(place->task.entry, "owner", "");
    place->prompt = json_get_text(place->task.entry, "prompt", "");
    return 0;
}

static json_t *view(const struct place *place, const json_t *ask)
{
    return json_pack("{s:O, s:O, s:s, s:O?, s:O?, s:s, s:O, s:O, s:O, s:O, s:O*}", "approvalID",
                     json_object_get(ask, "approval"), "state", json_object_get(ask, "state"),
                     "owner", place->owner, "taskID", json_object_get(ask, "task"), "sandboxID",
                     json_object_get(ask, "sandbox"), "prompt", place->prompt, "action",
                     json_object_get(ask, "action"), "digest", json_object_get(ask, "digest"),
                     "askedAt", json_object_get(ask, "time"), "expiresAt",
                     json_object_get(ask, "expires"), "scope", json_object_get(ask, "scope"));
}

/* A log that is damaged, or whose sandbox has ended, can use no approval, and must not hide the
 * others'. */
static void list_log(const struct home *home, const char *approval, const char *owner, json_t *list)
{
    AUTO_PLACE(place);
    struct error ignored;
    const char *id;
    json_t *ask;

    if (open_place(&place, home, approval, owner, &ignored) < 0 || place.sandbox.has_ended ||
        asks_refresh(&place.asks, &place.task.log, &ignored) < 0)
        return;
    json_object_foreach (place.asks.open, id, ask)
        json_array_append_new(list, view(&place, ask));
}

static int compare_views(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;

    int order = strcmp(json_get_text(first, "askedAt", ""), json_get_text(second, "askedAt", ""));
    if (order != 0)
        return order;
    return strverscmp(json_get_text(first, "approvalID", ""),
                      json_get_text(second, "approvalID", ""));
}

static int append_sorted(json_t *list, const json_t *views, struct error *err)
{
    size_t count = json_array_size(views);
    AUTO_FREE json_t **sorted = calloc(count + 1, sizeof(json_t *));

    if (!sorted)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(views, i);
    qsort(sorted, count, sizeof(json_t *), compare_views);
    for (size_t i = 0; i < count; i++)
        json_array_append(list, sorted[i]);
    return 0;
}

int approvals_list(const struct home *home, const char *owner, json_t *list, struct error *err)
{
    json_auto_t *ids = json_array();
    json_auto_t *logs = json_object();
    json_auto_t *views = json_array();

    int r = approvals_index_list(home, ids, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_text_at(ids, i);
        size_t log_len = strcspn(id, "-");
        if (!json_object_getn(logs, id, log_len))
            list_log(home, id, owner, views);
        json_object_setn_new(logs, id, log_len, json_true());
    }
    return append_sorted(list, views, err);
}

static int not_found(const struct ruling *ruling, struct error *err)
{
    return err_set(err, -ENOENT,
                   "the approval '%.60s' was not found; 'cloche approvals' lists them", ruling->id);
}

static bool is_for_sandbox(const char *scope)
{
    return scope && str_equal(scope, "sandbox");
}

static int check(const json_t *ask, const struct ruling *ruling, struct error *err)
{
    /* One that has been given can still be taken back, until it is used. */
    bool is_in_force =
        ask_is_still(ask, "approved") ||
        (ask_is(ask, "approved") && is_for_sandbox(json_get_text(ask, "scope", NULL)));

    if (!ask)
        return not_found(ruling, err);
    if (!ask_is_still(ask, "pending") && (ruling->approves || !is_in_force))
        return err_set(err, -EBUSY, "the approval %s %s %s already", ruling->id,
                       ask_is(ask, "pending") ? "has" : "was",
                       ask_is(ask, "pending") ? "expired" : json_get_text(ask, "state", ""));
    if (ruling->digest && !str_equal(ruling->digest, json_get_text(ask, "digest", "")))
        return err_set(err, -EBUSY, "the approval %s is for a request with another digest",
                       ruling->id);
    if (ruling->approves && is_for_sandbox(ruling->scope) && !ask_is_for_connection(ask))
        return err_set(err, -EINVAL,
                       "only a connection can be allowed for its sandbox's life; allow this once");
    return 0;
}

static int decide(struct place *place, const struct ruling *ruling, json_t **ret_view,
                  struct error *err)
{
    struct log *log = &place->task.log;

    int r = asks_refresh(&place->asks, log, err);
    if (r < 0)
        return r;
    const json_t *ask = json_object_get(place->asks.by_id, ruling->id);
    r = check(ask, ruling, err);
    if (r < 0)
        return r;

    /* So that the answer is among the entries of the sandbox that asked. */
    snprintf(log->sandbox, sizeof(log->sandbox), "%s", json_get_text(ask, "sandbox", ""));
    bool has_scope = ruling->approves && ask_is_for_connection(ask);
    /* The agent gets the whole time again, in which to come back for the answer. */
    json_t *more =
        json_pack("{s:s, s:s, s:s*}", "by", ruling->owner ? "approver" : "operator", "expires",
                  clock_format(clock_date_ms() + json_get_int(ask, "timeout_ms")).text, "scope",
                  has_scope ? ruling->scope ?: "once" : NULL);
    r = ask_change(log, ask, ruling->approves ? "approved" : "denied", more, err);
    if (r < 0)
        return r;
    r = asks_refresh(&place->asks, log, err);
    if (r == 0)
        *ret_view = view(place, ask);
    return r;
}

int approvals_decide(const struct home *home, const struct ruling *ruling, json_t **ret_view,
                     struct error *err)
{
    AUTO_PLACE(place);

    if (ruling->scope && !is_for_sandbox(ruling->scope) && !str_equal(ruling->scope, "once"))
        return err_set(err, -EINVAL, "the scope is once or sandbox, not '%.60s'", ruling->scope);
    int r = open_place(&place, home, ruling->id, ruling->owner, err);
    /* On a node, this can be a copy of a log that another node writes. */
    if (r == 0 && place.sandbox.has_ended)
        return err_set(err, -ENOENT, "the sandbox that asked for %.60s does not run any more",
                       ruling->id);
    if (r == 0)
        r = log_lock(&place.task.log, err);
    if (r < 0)
        return r == -ENOENT ? not_found(ruling, err) : r;
    r = decide(&place, ruling, ret_view, err);
    log_unlock(&place.task.log);
    return r;
}
