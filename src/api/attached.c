#include "api/attached.h"

#include "api/fields.h"
#include "api/secret_settings.h"
#include "api/settings.h"
#include "api/templates.h"
#include "audit/budget.h"
#include "audit/recorder.h"
#include "base/clock.h"
#include "client/log_entries.h"
#include "state/ended_logs.h"
#include "state/keyrings.h"
#include "state/lifecycle.h"
#include "state/telemetry.h"

int attached_admit(struct attached *attached, const struct client *client, struct error *err)
{
    struct record *record = &attached->record;

    *record = (struct record){.state = RECORD_NEW, .is_run = true, .started_ms = clock_date_ms()};
    SET_TEXT(record->owner, client->owner);
    int r = lifecycle_draw_id(record, err);
    if (r < 0)
        return r;
    attached->place.is_lasting = true;
    r = admission_enter(&attached->place, client->owner, err);
    if (r < 0)
        return r;
    return live_run_enter(&attached->live, record, client->link.fd, err);
}

void attached_done(struct attached *attached)
{
    live_run_leave(&attached->live);
    admission_leave(&attached->place);
    json_decref(attached->about);
    task_close(&attached->task);
    log_close(&attached->own_log);
    buffer_done(&attached->keyring);
    record_done(&attached->record);
}

static int take_template(const struct client *client, const char *name, struct record *record,
                         struct error *err)
{
    const struct template_build *build;
    AUTO_VISIBLE(template);
    AUTO_RECORD(snapshot);

    int r = templates_find_build(client, name, &template, &build, err);
    if (r == -ENOENT &&
        storage->load_snapshot(client->owner, name, &snapshot, &(struct error){""}) == 0 &&
        record_exists(&snapshot))
        return err_set(err, -EINVAL,
                       "'%s' is a snapshot, and a run needs a template; create a sandbox from it",
                       name);
    if (r < 0)
        return r;
    snprintf(record->template, sizeof(record->template), "%.*s", TEMPLATE_REFERENCE_MAX,
             templates_reference(&template).text);
    SET_TEXT(record->alias, template.asked.name);
    record->image = build->image;
    record->limits = templates_limits(build);
    templates_note_use(&template);
    return 0;
}

static int take_limits(const json_t *order, struct limits *limits, struct error *err)
{
    static const char *const keys[] = {[LIMIT_MEMORY] = "memory",
                                       [LIMIT_CPUS] = "cpus",
                                       [LIMIT_PIDS] = "pids",
                                       [LIMIT_DISK] = "disk"};

    for (enum limit_kind kind = 0; kind < ARRAY_LEN(keys); kind++) {
        const json_t *value = json_object_get(order, keys[kind]);
        int r = value ? limits_set(limits, kind, fields_spell(value).text, err) : 0;
        if (r < 0)
            return err_wrap(err, r, "\"%s\"", keys[kind]);
    }
    limits->writable = json_is_true(json_object_get(order, "writable"));
    int r = limits_check(limits, err);
    if (r < 0)
        return r;
    return limits_check_ceiling(limits, &api.bounds.most, err);
}

static int take_tier(const json_t *order, const struct tier **ret_tier, struct error *err)
{
    const char *asked = json_get_text(order, "isolation", "auto");

    if (tier_check_name(asked, err) < 0)
        return -EINVAL;
    int r = settings_check_isolation(asked, api.engine, err);
    if (r < 0)
        return r;
    return tier_find_engine(api.engine, ret_tier, err);
}

static int join_task(struct attached *attached, const struct client *client, const char *id,
                     struct error *err)
{
    struct task *task = &attached->task;

    int r = task_open(task, &this_host.home, id, client_scope(client), err);
    if (r == -ENOENT && api.is_behind_gateways)
        return err_wrap(
            err, r, "\"task\", which a chunked body or one over 1 MiB must also give as ?task=ID");
    if (r < 0)
        return r;
    SET_TEXT(attached->record.task, id);
    SET_TEXT(task->log.sandbox, attached->record.id);
    attached->spec.log = &task->log;
    attached->spec.labels |= task->log.chain.labels;
    return budget_check_sandbox(task, err);
}

/* Sets the policy from the policy's keys of `order`, within the record's task. */
static int take_policy(const struct client *client, json_t *order, const json_t *values,
                       struct record *record, struct error *err)
{
    bool is_operator = client->is_operator && client->sees_all;
    AUTO_POLICY struct policy policy = {0};
    json_auto_t *keys = json_object();
    struct json_place place;

    for (const char *const *key = policy_keys; *key; key++) {
        json_object_set(keys, *key, json_object_get(order, *key));
        json_object_del(order, *key);
    }
    if (policy_parse(&policy, keys, &place, err) < 0)
        return err_wrap(err, -EINVAL, "\"%s\"", place.depth ? place.steps[0].key : "allow");
    if (*record->task)
        return settings_set_policy_within_grant(record, keys, values, err);
    if (policy.pin_count > 0 && !is_operator)
        return err_set(err, -EPERM, "\"resolve\": only the operator can pin a name");
    int r = secret_settings_restrict_sources(json_object_get(keys, "secrets"), values, err);
    if (r < 0 || json_object_size(keys) == 0)
        return r;
    record->public_only = !is_operator;
    return record_set_policy(record, keys, err);
}

static int take_secrets(struct attached *attached, const json_t *values, struct error *err)
{
    struct record *record = &attached->record;
    json_auto_t *variables = json_incref(record->env);

    int r = secret_settings_take_secrets(record, (struct brought_secrets){NULL, values}, variables,
                                         err);
    if (r < 0)
        return r;
    r = keyrings_check_size(record, err);
    if (r < 0)
        return r;
    return keyrings_prepare(record, &attached->keyring, err);
}

static const struct field own_fields[] = {
    {"template", JSON_STRING}, {"isolation", JSON_STRING},    {"writable", JSON_TRUE},
    {"cold", JSON_TRUE},       {"memory", FIELD_QUANTITY},    {"cpus", FIELD_QUANTITY},
    {"pids", FIELD_QUANTITY},  {"disk", FIELD_QUANTITY},      {"env", JSON_OBJECT},
    {"task", JSON_STRING},     {"secret_values", JSON_ARRAY}, {0},
};

static int take_machine(struct attached *attached, const struct client *client, const json_t *own,
                        const char *default_template, struct error *err)
{
    struct record *record = &attached->record;

    int r = take_tier(own, &attached->spec.tier, err);
    if (r < 0)
        return r;
    r = take_template(client, json_get_text(own, "template", default_template), record, err);
    if (r < 0)
        return r;
    r = take_limits(own, &record->limits, err);
    if (r < 0)
        return r;
    SET_TEXT(record->engine, api.engine);
    record_set_json(&record->env, json_incref(json_object_get(own, "env")));
    return fields_check_variables(record->env, "env", SIZE_MAX, err);
}

int attached_settle(struct attached *attached, const struct client *client, json_t *order,
                    const char *default_template, struct error *err)
{
    struct sandbox_spec *spec = &attached->spec;
    struct record *record = &attached->record;
    json_auto_t *own = fields_take(order, own_fields);

    int r = fields_check(own, own_fields, "", err);
    if (r < 0)
        return r;
    r = take_machine(attached, client, own, default_template, err);
    if (r < 0)
        return r;
    const char *task = json_get_text(own, "task", NULL);
    r = task ? join_task(attached, client, task, err) : 0;
    if (r < 0)
        return r;
    const json_t *values = json_object_get(own, "secret_values");
    r = take_policy(client, order, values, record, err);
    if (r < 0)
        return r;
    r = take_secrets(attached, values, err);
    if (r < 0)
        return r;
    spec->template = record->template;
    spec->limits = record->limits;
    spec->cold = json_is_true(json_object_get(own, "cold"));
    spec->policy = record_policy(record);
    spec->public_only = record->public_only;
    spec->keyring = cursor_over(attached->keyring.data, attached->keyring.len);
    return 0;
}

static int begin_own_log(struct attached *attached, const char *prompt, struct error *err)
{
    const struct record *record = &attached->record;
    const struct sandbox planned = {.image = record->image, .limits = record->limits};
    struct sandbox_log_info info = {.is_mcp = attached->is_mcp, .is_run = !attached->is_mcp};
    json_t *fields = log_entry_sandbox(&attached->spec, &planned);

    SET_TEXT(info.id, record->id);
    SET_TEXT(info.owner, record->owner);
    json_object_set_new(fields, "metadata", json_object());
    json_object_update(fields, attached->about);
    if (prompt)
        json_object_set_new(fields, "prompt", json_string(prompt));
    int r = recorder_begin(&this_host.home, &info, attached->spec.labels, fields, err);
    if (r < 0)
        return r;
    r = sandbox_log_open(&attached->own_log, &this_host.home, record->id, NULL, NULL, err);
    if (r < 0) {
        recorder_end(&this_host.home, record->id, telemetry_describe_failure(err->text));
        return r;
    }
    attached->spec.log = &attached->own_log;
    return 0;
}

static bool asks_for_approvals(const struct record *record)
{
    AUTO_POLICY struct policy policy = {0};
    struct error ignored; /* it has been read before */

    return *record_policy(record) && policy_load(&policy, record_policy(record), &ignored) == 0 &&
           policy_asks(&policy);
}

int attached_begin_log(struct attached *attached, const char *prompt, bool is_needed,
                       struct error *err)
{
    const struct record *record = &attached->record;

    if (*record->task)
        return sandbox_log_link(&this_host.home, record->id, record->task, err);
    is_needed |= asks_for_approvals(record);
    if (!this_host.keeps_logs && is_needed)
        return err_set(err, -ENOTSUP,
                       "receipts and approvals need a log, and this server has --no-logs; give a "
                       "task");
    int r = this_host.keeps_logs ? begin_own_log(attached, prompt, err) : 0;
    if (r == 0 || is_needed)
        return r;
    telemetry_trouble(record->id, err->text);
    return 0;
}

void attached_end_log(struct attached *attached, const char *cause, const char *problem)
{
    const struct live_run *live = &attached->live;
    const char *id = attached->record.id;
    struct error ignored; /* it has ended, whatever its task's log can take */

    if (*live->why.text)
        cause = live->has_hung_up ? "disconnected" : ending_name(live->cause);
    json_t *fields = json_pack("{s:s, s:s, s:o*}", "change", "ended", "cause", cause, "error",
                               problem ? json_text(problem) : NULL);
    if (*attached->record.task) {
        log_add(&attached->task.log, "lifecycle", 0, fields, &ignored);
        return;
    }
    recorder_end(&this_host.home, id, fields);
    if (attached->spec.log)
        ended_logs_note(id);
}
