#include "api/settings.h"

#include "api/fields.h"
#include "api/secret_settings.h"
#include "base/clock.h"
#include "policy/narrow.h"
#include "state/keyrings.h"
#include "state/lifecycle.h"

#include <strings.h>

#define TIMEOUT_MAX_S (INT64_C(365) * 24 * 3600)
#define ENV_MAX_BYTES (32 * KIB) /* it travels in a header */
#define METADATA_MAX_BYTES (64 * KIB)

int settings_read_timeout(const json_t *body, int64_t *ret_ms, struct error *err)
{
    const json_t *seconds = json_object_get(body, "timeout");

    if (json_integer_value(seconds) > TIMEOUT_MAX_S)
        return err_set(err, -EINVAL, "the timeout is in seconds, and may be at most a year");
    *ret_ms = seconds ? 1000 * json_integer_value(seconds) : DEFAULT_TIMEOUT_MS;
    return 0;
}

int settings_set_timeout(const json_t *body, struct record *record, struct error *err)
{
    int64_t timeout_ms = 0;

    int r = settings_read_timeout(body, &timeout_ms, err);
    if (r < 0)
        return r;
    record->end_ms = clock_date_ms() + timeout_ms;
    return 0;
}

/* That a host's data is private stays true, whatever the new policy lets the sandbox reach. */
static void keep_private_hosts(const struct record *record, json_t *policy)
{
    json_auto_t *before = json_loads(record_policy(record), 0, NULL);

    if (!json_object_get(policy, "private_hosts"))
        json_object_set(policy, "private_hosts", json_object_get(before, "private_hosts"));
}

/* A sandbox keeps the secrets that it began with, which may be fewer than its grant's. */
static void list_own_secrets(const struct record *record, json_t *policy)
{
    json_auto_t *entries = json_array();

    for (size_t i = 0; i < json_array_size(record->secrets); i++)
        json_array_append(entries, json_object_get(json_array_get(record->secrets, i), "secret"));
    if (json_array_size(entries) > 0)
        json_object_set(policy, "secrets", entries);
    else
        json_object_del(policy, "secrets");
}

/* A key cannot list secrets in a grant, so one that it made allows all of its owner's unless it
 * lists none. Returns those that are asked for, taken out of `asked`, if this is such a task. */
static json_t *take_ungranted_secrets(const struct task *task, json_t *asked)
{
    if (!json_is_true(json_object_get(task->entry, "public_only")) ||
        json_object_get(task->policy.json, "secrets"))
        return NULL;
    json_t *secrets = json_incref(json_object_get(asked, "secrets"));
    json_object_del(asked, "secrets");
    return secrets;
}

int settings_set_policy_within_grant(struct record *record, json_t *asked, const json_t *values,
                                     struct error *err)
{
    AUTO_POLICY struct policy wanted = {0};
    AUTO_POLICY struct policy narrowed = {0};
    struct json_place place;
    AUTO_TASK(task);

    keep_private_hosts(record, asked);
    int r = task_open(&task, &this_host.home, record->task, NULL, err);
    if (r < 0)
        return r;
    json_auto_t *secrets = take_ungranted_secrets(&task, asked);
    r = secret_settings_restrict_sources(secrets, values, err);
    if (r < 0)
        return r;
    r = policy_parse(&wanted, asked, &place, err);
    if (r < 0)
        return r;
    r = policy_narrow(&task.policy, &wanted, &narrowed, err);
    if (r < 0)
        return r;
    json_object_set(narrowed.json, "secrets", secrets);
    if (record_is_running(record))
        list_own_secrets(record, narrowed.json);
    const json_t *public_only = json_object_get(task.entry, "public_only");
    if (public_only)
        record->public_only = json_is_true(public_only);
    return record_set_policy(record, narrowed.json, err);
}

/* What E2B's fields ask for. What is allowed beats what is denied, and nothing else is open. */
struct network_wish {
    const json_t *allowed;
    bool denies_all, denies_some;
    json_t *asks; /* true, false, or NULL if the client has not said */
};

/* E2B's entries are for every port. Ours with a port are taken as they are. */
static int add_rule(json_t *rules, const json_t *entry, struct error *err)
{
    struct rule rule;

    int r = rule_parse(&rule, json_string_value(entry) ?: "", err);
    if (r < 0)
        return err_wrap(err, -EINVAL, "allowOut");
    if (rule.port_count)
        json_array_append_new(rules, json_copy((json_t *)entry));
    else
        json_array_append_new(rules, json_pack("{s:O, s:[s]}", "host", entry, "ports", "*"));
    /* On E2B, a range of every address allows every name too. */
    if (rule.kind == RULE_RANGE && !rule.port_count &&
        rule.range.bits == (address_is_v4(&rule.range.first) ? 96U : 0U))
        json_array_append_new(rules, json_string("*:*"));
    return 0;
}

static int read_denials(const json_t *list, struct network_wish *wish, struct error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_text_at(list, i);
        struct rule rule;
        if (rule_parse(&rule, text, err) < 0 || rule.kind != RULE_RANGE || rule.port_count)
            return err_set(err, -EINVAL, "denyOut takes only addresses and ranges, not '%.100s'",
                           text);
        if (str_equal(text, "0.0.0.0/0"))
            wish->denies_all = true;
        else
            wish->denies_some = true;
    }
    return 0;
}

static int refuse_denials(struct error *err)
{
    return err_set(err, -ENOTSUP,
                   "Cloche has no rules that deny; list in allowOut what the sandbox may reach");
}

/* The SDKs have no field for it, so metadata will do. What a client has denied is not asked for. */
static int read_asking(const json_t *network, const struct record *record,
                       struct network_wish *wish, struct error *err)
{
    const char *word = json_get_text(record->metadata, "cloche_ask_unlisted", NULL);
    bool denies = wish->denies_all || wish->denies_some;

    if (word && !str_equal(word, "true") && !str_equal(word, "false"))
        return err_set(err, -EINVAL, "metadata: cloche_ask_unlisted is \"true\" or \"false\"");
    wish->asks = json_object_get(network, "askUnlisted");
    if (denies && json_is_true(wish->asks))
        return err_set(err, -EINVAL,
                       "askUnlisted cannot go with denyOut or allow_internet_access: false; "
                       "leave those out, since what is not allowed is closed anyway");
    if (!wish->asks && word)
        wish->asks = json_boolean(str_equal(word, "true"));
    if (denies)
        wish->asks = json_false();
    return 0;
}

static int set_network_of_task(const struct network_wish *wish, struct record *record,
                               struct error *err)
{
    json_auto_t *asked = json_object();

    if (json_array_size(wish->allowed) > 0)
        json_object_set(asked, "allow", (json_t *)wish->allowed);
    else if (wish->denies_all)
        json_object_set_new(asked, "allow", json_array());
    else if (wish->denies_some)
        return refuse_denials(err);
    json_object_set(asked, "ask_unlisted", wish->asks);
    return settings_set_policy_within_grant(record, asked, NULL, err);
}

static int refuse_questions(struct error *err)
{
    return err_set(err, -EINVAL,
                   "approvals are asked for in a log, and this server has --no-logs; give the "
                   "sandbox a task");
}

static int set_network(const struct network_wish *wish, struct record *record, struct error *err)
{
    json_auto_t *policy = json_pack("{s:[]}", "allow");
    bool by_default = json_array_size(wish->allowed) == 0 && !wish->denies_all;

    keep_private_hosts(record, policy);
    for (size_t i = 0; i < json_array_size(wish->allowed); i++) {
        int r = add_rule(json_object_get(policy, "allow"), json_array_get(wish->allowed, i), err);
        if (r < 0)
            return r;
    }
    if (by_default && wish->denies_some && *api.default_policy)
        return refuse_denials(err);
    if (by_default)
        json_object_update_new(policy, json_loads(api.default_policy, 0, NULL));
    if (json_is_true(wish->asks) && !this_host.keeps_logs)
        return refuse_questions(err);
    if (wish->asks ? json_is_true(wish->asks) : api.asks_unlisted)
        json_object_set(policy, "ask_unlisted", json_true());
    record->public_only = !by_default;
    return record_set_policy(record, policy, err);
}

int settings_for_network(const json_t *network, const json_t *internet, struct record *record,
                         struct error *err)
{
    struct network_wish wish = {
        .allowed = json_object_get(network, "allowOut"),
        .denies_all = json_is_false(internet),
    };

    int r = read_denials(json_object_get(network, "denyOut"), &wish, err);
    if (r < 0)
        return r;
    r = read_asking(network, record, &wish, err);
    if (r < 0)
        return r;
    r = secret_settings_take_rules(record, json_object_get(network, "rules"), err);
    if (r < 0)
        return r;
    json_t *kept = json_deep_copy(network);
    json_object_del(kept, "rules"); /* they may hold keys */
    record_set_json(&record->network, kept);
    record_set_json(&record->internet, json_deep_copy(internet));
    if (*record->task)
        return set_network_of_task(&wish, record, err);
    return set_network(&wish, record, err);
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
        {"allowOut", JSON_ARRAY},         {"denyOut", JSON_ARRAY},
        {"askUnlisted", JSON_TRUE},       {"allowPublicTraffic", JSON_TRUE},
        {"maskRequestHost", JSON_STRING}, {"exposeLocalhostPorts", JSON_TRUE},
        {"rules", JSON_OBJECT},           {"httpsPorts", JSON_NULL},
        {"dnsServers", JSON_NULL},        {0},
    };
    static const struct field own_fields[] = {
        {"engine", JSON_STRING},       {"limits", JSON_OBJECT},
        {"policy", JSON_STRING},       {"secrets", JSON_ARRAY},
        {"mounts", JSON_STRING},       {"isolation", JSON_STRING},
        {"secret_values", JSON_ARRAY}, {0}};
    static const struct field resume_fields[] = {{"enabled", JSON_TRUE}, {0}};
    static const struct {
        const char *key, *prefix;
        const struct field *fields;
    } objects[] = {
        {"network", "network.", network_fields},
        {"autoResume", "autoResume.", resume_fields},
        {"cloche", "cloche.", own_fields},
    };
    json_t *body = client->body;

    int r = fields_check(body, fields, "", err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(objects); i++) {
        r = fields_check(json_object_get(body, objects[i].key), objects[i].fields,
                         objects[i].prefix, err);
        if (r < 0)
            return r;
    }
    r = fields_check_texts(json_object_get(body, "metadata"), "metadata", METADATA_MAX_BYTES, err);
    if (r < 0)
        return r;
    const json_t *own = json_object_get(body, "cloche");
    if (!client->is_operator && (json_object_get(own, "engine") || json_object_get(own, "mounts")))
        return err_set(err, -EPERM,
                       "cloche.engine and cloche.mounts are for the operator, on the Unix socket");
    return 0;
}

static const json_t *own_field(const struct client *client, const char *key)
{
    return json_object_get(json_object_get(client->body, "cloche"), key);
}

static int set_metadata(const struct client *client, struct record *record, struct error *err)
{
    json_t *metadata = json_object_get(client->body, "metadata"), *value;
    const char *labels_text = json_get_text(metadata, "cloche_labels", NULL), *key;
    unsigned labels = 0;

    /* A misspelt key must not give a sandbox that looks bound to a task and is not. */
    json_object_foreach (metadata, key, value) {
        if (strncasecmp(key, "cloche", strlen("cloche")) == 0 && !str_equal(key, "cloche_task") &&
            !str_equal(key, "cloche_labels") && !str_equal(key, "cloche_ask_unlisted"))
            return err_set(err, -EINVAL,
                           "metadata: '%.60s' is unknown; Cloche's keys are cloche_task, "
                           "cloche_labels and cloche_ask_unlisted",
                           key);
    }
    if (labels_text) {
        int r = labels_parse(labels_text, &labels, err);
        if (r < 0)
            return r;
    }
    record->labels |= labels;
    record_set_json(&record->metadata, json_deep_copy(metadata) ?: json_object());
    return 0;
}

/* A snapshot's task can only give way to one of its sub-tasks. */
static int set_task(const struct client *client, struct record *record, struct error *err)
{
    const char *id = json_get_text(record->metadata, "cloche_task", NULL);
    AUTO_TASK(task);

    if (!id)
        return 0;
    /* After a 404, a gateway tries the next node. */
    if (task_open(&task, &this_host.home, id, client_scope(client), err) < 0)
        return err_wrap(err, api.is_behind_gateways ? -ENOENT : -EINVAL, "cloche_task");
    if (*record->task && !task_is_within(&task, id, record->task))
        return err_set(err, -EPERM,
                       "the snapshot belongs to the task %s; name that, or one of its sub-tasks",
                       record->task);
    SET_TEXT(record->task, id);
    return 0;
}

static int set_limits(const struct client *client, struct record *record, struct error *err)
{
    const json_t *body = client->body;
    struct limits asked = record->limits;

    if (json_object_get(body, "memoryMB"))
        asked.memory_bytes = (uint64_t)json_get_int(body, "memoryMB") * MIB;
    if (json_object_get(body, "diskSizeMB"))
        asked.disk_bytes = (uint64_t)json_get_int(body, "diskSizeMB") * MIB;
    if (json_object_get(body, "cpuCount"))
        asked.cpu_milli = (uint64_t)json_get_int(body, "cpuCount") * 1000;

    json_auto_t *before = limits_to_json(&record->limits);
    json_auto_t *after = limits_to_json(&asked);
    json_object_update_existing(after, (json_t *)own_field(client, "limits"));
    if (record->saved.memory && !json_equal(before, after))
        return err_set(err, -ENOTSUP,
                       "a snapshot of memory keeps the limits that it was taken with");
    record->limits = limits_from_json(after, true);
    return limits_check_ceiling(&record->limits, &api.bounds.most, err);
}

int settings_check_isolation(const char *name, const char *engine, struct error *err)
{
    const struct tier *tier;

    if (!name || str_equal(name, "auto"))
        return 0;
    int r = tier_find_engine(engine, &tier, err);
    if (r < 0)
        return r;
    if (!str_equal(name, tier->name))
        return err_set(err, -ENOTSUP,
                       "this server gives %s isolation, and a key cannot choose another; leave "
                       "out --isolation, or use a server that has %.20s",
                       tier->name, name);
    return 0;
}

static int set_engine(const struct client *client, struct record *record, struct error *err)
{
    const char *asked = json_string_value(own_field(client, "engine"));

    if (!*record->engine)
        SET_TEXT(record->engine, asked ?: api.engine);
    else if (asked && !str_equal(asked, record->engine))
        return err_set(err, -ENOTSUP, "a snapshot keeps the isolation that it was taken with");
    return settings_check_isolation(json_string_value(own_field(client, "isolation")),
                                    record->engine, err);
}

static int set_variables(const struct client *client, struct record *record, struct error *err)
{
    json_t *env = json_deep_copy(record->env) ?: json_object();

    json_object_update(env, json_object_get(client->body, "envVars"));
    record_set_json(&record->env, env);
    return fields_check_variables(env, "envVars", ENV_MAX_BYTES, err);
}

static int set_lifetime(const struct client *client, struct record *record, struct error *err)
{
    const json_t *body = client->body, *resume = json_object_get(body, "autoResume");

    record->auto_pause = json_is_true(json_object_get(body, "autoPause"));
    record->auto_pause_memory = !json_is_false(json_object_get(body, "autoPauseMemory"));
    record->auto_resume = json_is_true(json_object_get(resume, "enabled"));
    record->retention_s = json_get_int(body, "pausedRetentionSeconds");
    if (record->auto_resume && !record->auto_pause_memory)
        return err_set(err, -EINVAL, "autoResume needs a pause that keeps memory");
    return settings_set_timeout(body, record, err);
}

static int set_clients_network(const struct client *client, struct record *record,
                               struct error *err)
{
    SET_TEXT(record->traffic_token, ""); /* a snapshot does not pass on its network */
    return settings_for_network(json_object_get(client->body, "network"),
                                json_object_get(client->body, "allow_internet_access"), record,
                                err);
}

/* It only adds secrets or questions to the server's defaults. */
static bool asks_for_no_network(const struct policy *policy)
{
    size_t keys = policy->secret_count > 0;

    if (policy->askable.count > 0)
        keys += 1 + (json_object_get(policy->json, "approval_timeout") != NULL);
    return keys > 0 && keys == json_object_size(policy->json);
}

static int set_own_policy(const struct client *client, struct record *record, struct error *err)
{
    const char *text = json_string_value(own_field(client, "policy"));
    AUTO_POLICY struct policy policy = {0};

    if (!text)
        return 0;
    int r = policy_load(&policy, text, err);
    if (r < 0)
        return r;
    const json_t *values = own_field(client, "secret_values");
    if (*record->task)
        return settings_set_policy_within_grant(record, policy.json, values, err);
    json_t *secrets = client->is_operator ? NULL : json_object_get(policy.json, "secrets");
    r = secret_settings_restrict_sources(secrets, values, err);
    if (r < 0)
        return r;
    if (policy.pin_count > 0 && !client->is_operator)
        return err_set(err, -EPERM,
                       "only the operator can pin a name; leave out --resolve, or have it put in "
                       "the server's --policy or a task's grant");
    if (policy_asks(&policy) && !this_host.keeps_logs)
        return refuse_questions(err);
    bool by_default = asks_for_no_network(&policy);
    if (by_default)
        json_object_update_new(policy.json, json_loads(api.default_policy, 0, NULL));
    if (by_default && api.asks_unlisted && !json_object_get(policy.json, "ask_unlisted"))
        json_object_set(policy.json, "ask_unlisted", json_true());
    record->public_only = !client->is_operator && !by_default;
    return record_set_policy(record, policy.json, err);
}

/* A copy of a snapshot keeps the snapshot's. Only the monitor can read the seal. */
static int set_mounts(const struct client *client, struct record *record, struct error *err)
{
    const json_t *seal = own_field(client, "mounts");

    if (!seal)
        return 0;
    if (record->from)
        return err_set(err, -EINVAL,
                       "a sandbox that is made from a snapshot has the snapshot's mounts and no "
                       "others; leave out --mount");
    record_set_json(&record->mounts, json_deep_copy(seal));
    return 0;
}

static int set_secrets(const struct client *client, struct record *record, struct error *err)
{
    /* A seal is good for whoever holds it, so only the operator may bring one. */
    const struct brought_secrets brought = {client->is_operator ? own_field(client, "secrets")
                                                                : NULL,
                                            own_field(client, "secret_values")};

    return secret_settings_take_secrets(record, brought, json_object_get(client->body, "envVars"),
                                        err);
}

int settings_for_create(const struct client *client, struct record *record, struct error *err)
{
    /* The task is named in the metadata, and bounds the network. */
    static int (*const steps[])(const struct client *, struct record *, struct error *) = {
        set_metadata,        set_task,       set_limits,  set_engine, set_variables, set_lifetime,
        set_clients_network, set_own_policy, set_secrets, set_mounts,
    };

    int r = check_fields(client, err);
    if (r < 0)
        return r;
    SET_TEXT(record->owner, client->owner);
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        r = steps[i](client, record, err);
        if (r < 0)
            return r;
    }
    return keyrings_check_size(record, err);
}
