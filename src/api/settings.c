#include "api/settings.h"

#include "api/fields.h"
#include "api/log_tasks.h"
#include "state/record.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/limits.h"
#include "policy/narrow.h"
#include "policy/policy.h"

#define TIMEOUT_MAX_S (INT64_C(365) * 24 * 3600)
#define ENV_MAX_BYTES (32 * KIB) /* it travels in a header */
#define METADATA_MAX_BYTES (64 * KIB)

int settings_set_timeout(const json_t *body, json_t *record, struct error *err)
{
    json_int_t seconds =
        json_object_get(body, "timeout") ? json_get_int(body, "timeout") : DEFAULT_TIMEOUT_S;

    if (seconds > TIMEOUT_MAX_S)
        return err_set(err, -EINVAL, "the timeout is in seconds, and may be at most a year");
    json_object_set_new(record, "end_ms", json_integer(clock_date_ms() + 1000 * seconds));
    return 0;
}

/* E2B's entries are for every port. Ours with a port are taken as they are. */
static int add_rule(json_t *rules, const json_t *entry, struct error *err)
{
    struct rule rule;

    int r = rule_parse(&rule, json_string_value(entry) ?: "", err);
    if (r < 0)
        return err_wrap(err, -EINVAL, "allowOut");
    json_array_append_new(rules, rule.port_count
                                     ? json_copy((json_t *)entry)
                                     : json_pack("{s:O, s:[s]}", "host", entry, "ports", "*"));
    /* There, all traffic takes in names too. */
    if (rule.kind == RULE_RANGE && !rule.port_count &&
        rule.range.bits == (address_is_v4(&rule.range.first) ? 96U : 0U))
        json_array_append_new(rules, json_string("*:*"));
    return 0;
}

static int read_denials(const json_t *list, bool *ret_all, bool *ret_some, struct error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i)) ?: "";
        struct rule rule;
        if (rule_parse(&rule, text, err) < 0 || rule.kind != RULE_RANGE || rule.port_count)
            return err_set(err, -EINVAL, "denyOut takes only addresses and ranges, not '%.100s'",
                           text);
        *(str_equal(text, "0.0.0.0/0") ? ret_all : ret_some) = true;
    }
    return 0;
}

static int refuse_denials(struct error *err)
{
    return err_set(err, -ENOTSUP,
                   "Cloche has no rules that deny; list in allowOut what the sandbox may reach");
}

static int narrow_to(const json_t *allowed, bool denies_all, bool denies_some, json_t *record,
                     struct error *err)
{
    json_auto_t *asked = json_array_size(allowed) ? json_pack("{s:O}", "allow", allowed)
                         : denies_all             ? json_pack("{s:[]}", "allow")
                                                  : json_object();

    return denies_some && !json_object_size(asked) ? refuse_denials(err)
                                                   : log_tasks_narrow(record, asked, err);
}

int settings_for_network(json_t *network, const json_t *internet, json_t *record, struct error *err)
{
    const json_t *allowed = json_object_get(network, "allowOut");
    json_auto_t *json = json_pack("{s:[]}", "allow");
    bool denies_all = json_is_false(internet), denies_some = false;

    int r = read_denials(json_object_get(network, "denyOut"), &denies_all, &denies_some, err);
    if (r < 0)
        return r;
    json_object_set_new(record, "network", json_deep_copy(network) ?: json_null());
    json_object_set_new(record, "internet", json_deep_copy(internet) ?: json_null());
    if (*record_text(record, "task"))
        return narrow_to(allowed, denies_all, denies_some, record, err);

    /* That a host's data is private stays true, whatever may be reached. */
    json_auto_t *before = json_loads(record_text(record, "policy"), 0, NULL);
    json_object_set(json, "private_hosts", json_object_get(before, "private_hosts"));
    for (size_t i = 0; r == 0 && i < json_array_size(allowed); i++)
        r = add_rule(json_object_get(json, "allow"), json_array_get(allowed, i), err);
    if (r < 0)
        return r;

    /* What is allowed beats what is denied, and nothing else is open. */
    bool by_default = json_array_size(allowed) == 0 && !denies_all;
    if (by_default && denies_some && *api.default_policy)
        return refuse_denials(err);
    json_auto_t *usual = by_default ? json_loads(api.default_policy, 0, NULL) : NULL;
    json_object_update(json, usual);
    json_object_set_new(record, "public_only", json_boolean(!by_default));
    return record_set_policy(record, json, err);
}

static int check_fields(const struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"templateID", JSON_STRING},
        {"timeout", JSON_INTEGER},
        {"cpuCount", JSON_INTEGER},
        {"memoryMB", JSON_INTEGER},
        {"autoPause", JSON_TRUE},
        {"autoPauseMemory", JSON_TRUE},
        {"autoResume", JSON_OBJECT},
        {"pausedRetentionSeconds", JSON_INTEGER},
        {"secure", JSON_TRUE},
        {"allow_internet_access", JSON_TRUE},
        {"network", JSON_OBJECT},
        {"metadata", JSON_OBJECT},
        {"envVars", JSON_OBJECT},
        {"cloche", JSON_OBJECT},
        {"mcp", JSON_NULL},
        {"iam", JSON_NULL},
        {"volumeMounts", JSON_NULL},
        {"diskSizeMB", JSON_INTEGER},
        {0},
    };
    static const struct field network_fields[] = {
        {"allowOut", JSON_ARRAY},
        {"denyOut", JSON_ARRAY},
        {"allowPublicTraffic", JSON_TRUE},
        {"maskRequestHost", JSON_STRING},
        {"exposeLocalhostPorts", JSON_TRUE},
        {"rules", JSON_NULL},
        {"httpsPorts", JSON_NULL},
        {"dnsServers", JSON_NULL},
        {0},
    };
    static const struct field own_fields[] = {
        {"engine", JSON_STRING}, {"limits", JSON_OBJECT}, {"policy", JSON_STRING}, {0}};
    static const struct field resume_fields[] = {{"enabled", JSON_TRUE}, {0}};
    json_t *body = client->body;

    int r = fields_check(body, fields, "", err) ?: fields_check(json_object_get(body, "network"), network_fields, "network.", err)
        ?: fields_check(json_object_get(body, "autoResume"), resume_fields, "autoResume.", err)
        ?: fields_check(json_object_get(body, "cloche"), own_fields, "cloche.", err)
        ?: fields_check_texts(json_object_get(body, "metadata"), "metadata", METADATA_MAX_BYTES, err);
    if (r == 0 && json_object_get(body, "cloche") && !client->is_operator)
        return err_set(err, -EPERM, "\"cloche\" is for the operator, on the Unix socket");
    return r;
}

static int set_limits(const json_t *body, json_t *record, struct error *err)
{
    json_auto_t *before = json_deep_copy(json_object_get(record, "limits"));
    json_t *limits = json_deep_copy(before);

    json_object_set_new(record, "limits", limits);
    if (json_object_get(body, "memoryMB"))
        json_object_set_new(limits, "memory",
                            json_integer(json_get_int(body, "memoryMB") * (json_int_t)MIB));
    if (json_object_get(body, "diskSizeMB"))
        json_object_set_new(limits, "disk",
                            json_integer(json_get_int(body, "diskSizeMB") * (json_int_t)MIB));
    if (json_object_get(body, "cpuCount"))
        json_object_set_new(limits, "cpu_milli",
                            json_integer(json_get_int(body, "cpuCount") * 1000));
    json_object_update_existing(limits, json_object_get(json_object_get(body, "cloche"), "limits"));
    if (record_flag(json_object_get(record, "saved"), "memory") && !json_equal(before, limits))
        return err_set(err, -ENOTSUP,
                       "a snapshot of memory keeps the limits that it was taken with");
    const struct limits chosen = limits_from_json(limits, true);
    return limits_check_ceiling(&chosen, &api.bounds.most, err);
}

static int set_engine(const json_t *body, json_t *record, struct error *err)
{
    const char *asked = json_get_text(json_object_get(body, "cloche"), "engine", NULL),
               *had = json_get_text(record, "engine", NULL);

    if (asked && had && !str_equal(asked, had))
        return err_set(err, -ENOTSUP, "a snapshot keeps the isolation that it was taken with");
    json_object_set_new(record, "engine", json_string(had ?: asked ?: api.engine));
    return 0;
}

static int set_variables(const json_t *body, json_t *record, struct error *err)
{
    json_t *env = json_deep_copy(json_object_get(record, "env")) ?: json_object(), *value;
    const char *name;

    json_object_update(env, json_object_get(body, "envVars"));
    json_object_set_new(record, "env", env);
    json_object_foreach (env, name, value) {
        if (!*name || strchr(name, '='))
            return err_set(err, -EINVAL, "a variable's name cannot be empty or hold =");
    }
    return fields_check_texts(env, "envVars", ENV_MAX_BYTES, err);
}

static int set_own_policy(const char *text, json_t *record, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};

    int r = policy_load(&policy, text, err);
    if (r < 0 || *record_text(record, "task"))
        return r ?: log_tasks_narrow(record, policy.json, err);
    if (policy_asks(&policy))
        return err_set(
            err, -EINVAL,
            "approvals are asked for in a task; make one with 'cloche task create', and give --task");
    if (policy.secret_count > 0)
        return err_set(err, -ENOTSUP, "a long-lived sandbox cannot have secrets; use 'cloche run'");
    json_object_set_new(record, "public_only", json_false());
    return record_set_policy(record, policy.json, err);
}

static int check_no_secrets(const json_t *record, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};

    int r = policy_load(&policy, record_text(record, "policy"), err);
    return r < 0 ? r : policy_refuse_secrets(&policy, record_text(record, "task"), err);
}

int settings_for_create(const struct client *client, json_t *record, struct error *err)
{
    json_t *body = client->body;

    json_object_del(record, "traffic_token"); /* a snapshot does not pass on its network */
    int r = check_fields(client, err);
    const json_t *own_policy = json_object_get(json_object_get(body, "cloche"), "policy");
    if (r == 0)
        r = log_tasks_read_metadata(client, record, err) ?: set_limits(body, record, err) ?: set_engine(body, record, err) ?: set_variables(body, record, err) ?: settings_set_timeout(body, record, err)
            ?: settings_for_network(json_object_get(body, "network"), json_object_get(body, "allow_internet_access"), record, err);
    if (r == 0 && own_policy)
        r = set_own_policy(json_string_value(own_policy), record, err);
    if (r == 0 && *record_text(record, "task"))
        r = check_no_secrets(record, err);
    if (r < 0)
        return r;

    bool pauses = record_flag(body, "autoPause"),
         keeps_memory = !json_is_false(json_object_get(body, "autoPauseMemory"));
    bool resumes = record_flag(json_object_get(body, "autoResume"), "enabled");
    if (resumes && !keeps_memory)
        return err_set(err, -EINVAL, "autoResume needs a pause that keeps memory");
    json_object_update_new(
        record, json_pack("{s:s, s:o, s:b, s:b, s:b, s:I}", "owner", client->owner, "metadata",
                          json_deep_copy(json_object_get(body, "metadata")) ?: json_object(),
                          "auto_pause", pauses, "auto_pause_memory", keeps_memory, "auto_resume",
                          resumes, "retention_s", json_get_int(body, "pausedRetentionSeconds")));
    return 0;
}
