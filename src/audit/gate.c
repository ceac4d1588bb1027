#include "audit/gate.h"

#include "audit/budget.h"
#include "audit/documents.h"

#define VALUES_MAX 256
#define LOGGED_MAX_BYTES (16 * KIB) /* of arguments; for longer ones the digest has to do */

struct check {
    struct task *task;
    const char *name;
    json_t *arguments;
    struct traced values[VALUES_MAX];
    struct {
        const json_t *tool; /* in the grant that marks it */
        const char *argument;
    } places[VALUES_MAX];
    size_t count;
    enum verdict verdict;
    struct error reason;
};

static void check_done(struct check *check)
{
    for (size_t i = 0; i < check->count; i++) {
        free(check->values[i].value);
        json_decref(check->values[i].sources);
    }
}

/* Every string, number and boolean in the argument, however it is nested, and every key. */
static bool collect(struct check *check, const json_t *tool, const char *argument,
                    const json_t *value)
{
    const json_t *rule = json_object_get(json_object_get(tool, "sensitive"), argument);
    bool fits = true;
    const char *key;
    json_t *item;

    for (size_t i = 0; fits && i < json_array_size(value); i++)
        fits = collect(check, tool, argument, json_array_get(value, i));
    json_object_foreach ((json_t *)value, key, item) {
        json_auto_t *text = json_string(key);
        fits = fits && text && collect(check, tool, argument, text) &&
               collect(check, tool, argument, item);
    }
    if (!value || json_is_null(value) || json_is_array(value) || json_is_object(value))
        return fits;

    char *text = check->count < VALUES_MAX ? documents_spell(value) : NULL;
    if (!text)
        return false;
    check->places[check->count].tool = tool;
    check->places[check->count].argument = argument;
    check->values[check->count++] = (struct traced){
        text, tools_kind(rule), tools_grant_value(rule, text) ? ORIGIN_GRANT : ORIGIN_NOWHERE,
        json_array()};
    return true;
}

static void find(struct check *check, enum verdict verdict, const char *argument,
                 const char *reason)
{
    if (verdict > check->verdict)
        err_record_set(&check->reason, 0, "%s%s%s%.900s", argument ? "the value of " : "",
                       argument ?: "", argument ? " " : "", reason);
    check->verdict = MAX(check->verdict, verdict);
}

/* Whether this task's grant applies. A sub-task that lists no tools has its parent's. */
static bool find_tool(const struct check *check, const json_t *task, const json_t **ret_tool)
{
    const json_t *tools = json_object_get(json_object_get(task, "grant"), "tools");

    *ret_tool = json_object_get(tools, check->name);
    return tools || !task_parent(check->task, task);
}

static int trace(struct check *check, struct error *err)
{
    const json_t *tool;
    const char *argument;
    json_t *rule;

    for (const json_t *task = check->task->entry; task; task = task_parent(check->task, task)) {
        find_tool(check, task, &tool);
        json_object_foreach (json_object_get(tool, "sensitive"), argument, rule) {
            if (!collect(check, tool, argument, json_object_get(check->arguments, argument)))
                find(check, VERDICT_DENY, NULL,
                     "the call has more sensitive values than can be traced");
        }
    }
    return documents_trace(check->task, check->values, check->count, err);
}

/* Returns what was found of each value. */
static json_t *judge(struct check *check)
{
    unsigned labels = check->task->log.chain.labels;
    json_t *findings = json_array();
    const char *reason;
    const json_t *tool;

    for (const json_t *task = check->task->entry; task; task = task_parent(check->task, task)) {
        if (!find_tool(check, task, &tool))
            continue;
        bool has_values = false;
        for (size_t i = 0; i < check->count; i++)
            has_values |= check->places[i].tool == tool;
        enum verdict verdict = tools_judge_call(tool, has_values, labels, &reason);
        find(check, verdict, NULL, reason);
    }
    for (size_t i = 0; i < check->count; i++) {
        const struct traced *value = &check->values[i];
        AUTO_FREE char *shown = strndup(value->value, VALUE_MAX_BYTES);
        enum verdict verdict =
            tools_judge_value(check->places[i].tool, value->kind, value->origin, labels, &reason);
        find(check, verdict, check->places[i].argument, reason);
        json_array_append_new(findings,
                              json_pack("{s:s, s:s, s:o, s:s, s:O, s:s}", "argument",
                                        check->places[i].argument, "kind", value_kinds[value->kind],
                                        "value", json_text(shown ?: ""), "origin",
                                        origin_names[value->origin], "documents", value->sources,
                                        "verdict", verdict_names[verdict]));
    }
    return findings;
}

static int ask(struct check *check, const char *digest, json_t *findings, struct approval *approval,
               struct error *err)
{
    json_auto_t *action =
        json_pack("{s:s, s:O, s:o, s:O}", "tool", check->name, "arguments", check->arguments,
                  "reason", json_text(check->reason.text), "values", findings);

    int r = approvals_request(&check->task->log, digest, action, check->task->policy.approval_ms,
                              approval, err);
    if (r == -EAGAIN)
        find(check, VERDICT_DENY, NULL, err->text);
    if (r < 0 || approval->state == APPROVAL_PENDING)
        return r == -EAGAIN ? 0 : r;
    check->verdict = approval->state == APPROVAL_USED ? VERDICT_ALLOW : VERDICT_DENY;
    err_record_set(&check->reason, 0, "%s", approvals_explain(approval->state));
    return 0;
}

/* Under the lock. */
static int conclude(struct check *check, const char *whole, struct approval *approval,
                    json_t **ret_answer, struct error *err)
{
    struct digest_hex digest = digest_of(whole, strlen(whole));
    json_auto_t *findings = judge(check);
    bool was_waiting = *approval->id != '\0';

    int r = budget_check_call(check->task, check->name, err);
    if (r == -EPERM)
        find(check, VERDICT_DENY, NULL, err->text);
    else if (r < 0 || (check->verdict == VERDICT_ASK &&
                       (r = ask(check, digest.text, findings, approval, err)) < 0))
        return r;

    *ret_answer = json_pack("{s:s, s:o, s:O, s:s, s:s?}", "verdict", verdict_names[check->verdict],
                            "reason", json_text(check->reason.text), "values", findings, "digest",
                            digest.text, "approvalID", *approval->id ? approval->id : NULL);
    if (was_waiting && check->verdict == VERDICT_ASK)
        return 0;
    json_auto_t *entry = json_pack("{s:s, s:O*}", "tool", check->name, "arguments",
                                   strlen(whole) <= LOGGED_MAX_BYTES ? check->arguments : NULL);
    if (json_object_update(entry, *ret_answer) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return log_add(&check->task->log, "call", 0, json_incref(entry), err);
}

int gate_check(struct task *task, const char *tool, json_t *arguments, struct approval *approval,
               json_t **ret_answer, struct error *err)
{
    AUTO(check_done)
    struct check check = {task, tool, arguments, .reason = {"the grant allows it"}};
    json_auto_t *call = json_pack("[s, s, O]", task->log.task, tool, arguments);
    AUTO_FREE char *whole = json_dumps(call, JSON_COMPACT | JSON_SORT_KEYS);

    if (!whole)
        return err_set(err, -ENOMEM, "out of memory");
    /* Documents are only ever added, so they can be searched while others write to the log. */
    int r = trace(&check, err);
    if (r < 0)
        return r;
    r = log_lock(&task->log, err);
    if (r < 0)
        return r;
    r = conclude(&check, whole, approval, ret_answer, err);
    log_unlock(&task->log);
    return r;
}
