#include "audit/budget.h"

struct spending {
    const char *event;
    json_t *entries; /* read only if some grant has a budget */
};

static void spending_done(struct spending *spending)
{
    json_decref(spending->entries);
}

static int read_spending(struct task *task, struct spending *spending, struct error *err)
{
    if (spending->entries)
        return 0;
    spending->entries = json_array();
    int r = task_refresh(task, err);
    if (r < 0)
        return r;
    return log_find(&task->log, (const char *const[]){spending->event, NULL}, spending->entries,
                    err);
}

/* `tool` is NULL for a budget that is not one tool's. */
static int check(struct task *task, struct spending *spending, const json_t *level,
                 const json_t *owner, const char *key, const char *tool, struct error *err)
{
    const json_t *budget = json_object_get(owner, key);
    json_int_t spent = 0;

    if (!budget)
        return 0;
    int r = read_spending(task, spending, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(spending->entries); i++) {
        const json_t *entry = json_array_get(spending->entries, i);
        spent += str_equal(json_get_text(entry, "verdict", "allow"), "allow") &&
                 (!tool || str_equal(json_get_text(entry, "tool", ""), tool)) &&
                 task_is_within(task, json_get_text(entry, "task", ""),
                                json_get_text(level, "task", ""));
    }
    if (spent < json_integer_value(budget))
        return 0;
    return err_set(err, -EPERM, "the task has used its grant's %s of %lld%s", key,
                   json_integer_value(budget), tool ? " for this tool" : "");
}

int budget_check_call(struct task *task, const char *tool, struct error *err)
{
    AUTO(spending_done) struct spending spending = {.event = "call"};

    for (const json_t *level = task->entry; level; level = task_parent(task, level)) {
        const json_t *grant = json_object_get(level, "grant");
        const json_t *tool_grant = json_object_get(json_object_get(grant, "tools"), tool);
        int r = check(task, &spending, level, grant, "max_calls", NULL, err);
        if (r < 0)
            return r;
        r = check(task, &spending, level, tool_grant, "max_calls", tool, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int budget_check_sandbox(struct task *task, struct error *err)
{
    AUTO(spending_done) struct spending spending = {.event = "sandbox"};
    int r = 0;

    for (const json_t *level = task->entry; r == 0 && level; level = task_parent(task, level))
        r = check(task, &spending, level, json_object_get(level, "grant"), "max_sandboxes", NULL,
                  err);
    return r;
}

int budget_admit_sandbox(struct task *task, unsigned labels, json_t *fields, struct error *err)
{
    json_auto_t *owned = fields;

    int r = log_lock(&task->log, err);
    if (r < 0)
        return r;
    r = budget_check_sandbox(task, err);
    if (r == 0)
        r = log_add(&task->log, "sandbox", labels, json_incref(owned), err);
    log_unlock(&task->log);
    return r;
}
