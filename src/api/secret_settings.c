#include "api/secret_settings.h"

#include "api/fields.h"
#include "audit/task.h"
#include "egress/definition.h"
#include "egress/header_rule.h"
#include "policy/narrow.h"
#include "state/keyrings.h"
#include "state/storage.h"

#include <strings.h>

#define HIDDEN_VALUE "${cloche.hidden}"

/* An operator's secret can only name a stored one, so that must not be randomized. */
static int check_stored(const struct record *record, const json_t *secret, struct error *err)
{
    const char *name = json_get_text(secret, "stored", NULL);
    AUTO_STORED_SECRET(stored);

    if (!name)
        return 0;
    int r = stored_secret_find(record->owner, name, &stored, err);
    if (r < 0)
        return r;
    if (stored_secret_is_randomized(&stored))
        return err_set(err, -EINVAL,
                       "the stored secret %s has a randomized placeholder, and works only through "
                       "that; store the value under another name",
                       stored.name);
    if (strcasecmp(stored.name, name) == 0)
        return 0;
    if (json_object_get(json_object_get(secret, "secret"), "stored"))
        return err_set(err, -EINVAL,
                       "there is no stored secret %s; store it with 'cloche secret set %s'", name,
                       name);
    return err_set(err, -EINVAL,
                   "$%s is not set, and there is no stored secret of that name; export it (sudo "
                   "needs --preserve-env=%s), or store it with 'cloche secret set %s'",
                   name, name, name);
}

/* Returns the keys that the client has given for this entry of a policy, or NULL. */
static json_t *find_value(const json_t *values, const json_t *entry)
{
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *value = json_array_get(values, i);
        if (json_equal(json_object_get(value, "name"), json_object_get(entry, "name")) &&
            json_equal(json_object_get(value, "host"), json_object_get(entry, "host")))
            return json_object_get(value, "keys");
    }
    return NULL;
}

/* The source is written out, so that no replay of a receipt takes it for a host's variable. */
int secret_settings_restrict_sources(json_t *entries, const json_t *values, struct error *err)
{
    static const char *const sources[] = {"env", "file", "command"};

    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        for (size_t j = 0; j < ARRAY_LEN(sources); j++) {
            if (json_object_del(entry, sources[j]) == 0 && !find_value(values, entry))
                return err_set(err, -EPERM,
                               "a request cannot take a secret from the server's variables, files "
                               "or commands; store it with POST /secrets, and name it as "
                               "\"stored\"");
        }
        if (!json_object_get(entry, "stored"))
            json_object_set(entry, "stored", json_object_get(entry, "name"));
    }
    return 0;
}

static int add_own(json_t *entry, json_t *keys, json_t *secrets, struct error *err)
{
    json_auto_t *alone = json_pack("{s:[O]}", "secrets", entry);
    AUTO_POLICY struct policy policy = {0};
    struct json_place place;

    int r = policy_parse(&policy, alone, &place, err);
    if (r < 0)
        return r;
    return definition_ask_own(*policy.secrets, keys, entry, secrets, err);
}

static int add_secret(const struct record *record, json_t *entry, struct brought_secrets brought,
                      json_t *secrets, struct error *err)
{
    json_t *keys = find_value(brought.values, entry);
    const json_t *sealed = brought.sealed;

    for (size_t i = 0; i < json_array_size(sealed); i++) {
        json_t *secret = json_array_get(sealed, i);
        if (json_equal(json_object_get(secret, "secret"), entry))
            return json_array_append(secrets, secret) < 0 ? err_set(err, -ENOMEM, "out of memory")
                                                          : 0;
    }
    if (keys || json_object_get(entry, "stored"))
        return add_own(entry, keys, secrets, err);
    if (!*record->task)
        return err_set(err, -EINVAL,
                       "a policy's secrets must be sealed; give the policy to 'cloche create'");
    int r = definition_ask_granted(record->task, entry, secrets, err);
    if (r < 0) /* its source is at fault, and not the sandbox or the request's key */
        return err_wrap(err, -EINVAL, "the server cannot read what the task %s grants",
                        record->task);
    return 0;
}

int secret_settings_take_secrets(struct record *record, struct brought_secrets brought,
                                 const json_t *variables, struct error *err)
{
    json_auto_t *policy = json_loads(record_policy(record), 0, NULL);
    const json_t *entries = json_object_get(policy, "secrets");

    if (json_array_size(entries) == 0)
        return 0;
    int r = keyrings_check_key(err);
    if (r < 0)
        return r;
    r = storage->refresh_secrets(record->owner, err);
    if (r < 0)
        return r;
    record_set_json(&record->secrets, json_array());
    record_set_json(&record->env, json_copy(record->env));
    for (size_t i = 0; i < json_array_size(entries); i++) {
        r = add_secret(record, json_array_get(entries, i), brought, record->secrets, err);
        if (r < 0)
            return r;
        const json_t *secret = json_array_get(record->secrets, i);
        const char *name = record_secret_name(secret);
        if (json_object_get(variables, name))
            return err_set(err, -EINVAL,
                           "%s is a secret, so the sandbox's variables must not have it", name);
        json_object_del(record->env, name); /* a snapshot's would hide the placeholder */
        r = check_stored(record, secret, err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* The state of reading one request's rules. */
struct reading {
    const struct record *record;
    const struct task *task; /* or NULL */
    bool has_refreshed;
    const char *host;
    struct rule where;
    json_t *headers;
};

/* A key cannot list secrets in a grant, so one that it made has no say unless it lists none. */
static bool is_granted(const struct reading *reading, const char *name)
{
    const struct task *task = reading->task;

    if (!task || (json_is_true(json_object_get(task->entry, "public_only")) &&
                  !json_object_get(task->policy.json, "secrets")))
        return true;
    for (size_t i = 0; i < task->policy.secret_count; i++) {
        const struct secret *secret = &task->policy.secrets[i];
        bool may_be_stored =
            secret->source == SECRET_FROM_STORE || secret->source == SECRET_FROM_ENV;
        if (may_be_stored && strcasecmp(secret->origin, name) == 0 &&
            policy_rule_covers(&secret->where, &reading->where))
            return true;
    }
    return false;
}

static int refuse_reference(const char *owner, const struct secret_reference *reference,
                            struct error *err)
{
    AUTO_STORED_SECRET(named);

    if (reference->is_randomized) /* not quoted: it is like a credential */
        return err_set(err, -EINVAL, "no stored secret has that randomized placeholder");
    int r = stored_secret_find(owner, reference->name, &named, err);
    if (r < 0)
        return r;
    if (*named.name)
        return err_set(err, -EINVAL,
                       "the secret %s works only through its placeholder; give Secret.fill() the "
                       "secret's info",
                       named.name);
    return err_set(err, -EINVAL,
                   "there is no secret '%.128s'; create it first, with Secret.create() or 'cloche "
                   "secret set'",
                   reference->name);
}

static int add_reference(struct reading *reading, const struct secret_reference *reference,
                         json_t *references, struct error *err)
{
    const char *owner = reading->record->owner;
    AUTO_STORED_SECRET(secret);

    int r = reading->has_refreshed ? 0 : storage->refresh_secrets(owner, err);
    if (r < 0)
        return r;
    reading->has_refreshed = true;
    r = stored_secret_resolve(owner, reference->name, &secret, err);
    if (r < 0)
        return r;
    if (!*secret.name)
        return refuse_reference(owner, reference, err);
    if (!is_granted(reading, secret.name))
        return err_set(err, -EPERM,
                       "the task %s does not grant the secret %s for this host; begin another task",
                       reading->record->task, secret.name);
    json_array_append_new(references, json_string(secret.reference));
    return 0;
}

/* `name` is "" for a host that has no header. Releases `more`. */
static int append(struct reading *reading, const char *name, json_t *more, struct error *err)
{
    json_auto_t *header = json_pack("{s:s, s:s}", "host", reading->host, "name", name);

    if (json_object_update_new(header, more) < 0 || json_array_append(reading->headers, header) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    if (json_array_size(reading->headers) > KEYRING_MAX_HEADERS)
        return err_set(err, -E2BIG, "a sandbox's rules have at most %d headers and empty hosts",
                       KEYRING_MAX_HEADERS);
    return 0;
}

/* What a sandbox's details say of a value: itself only if it can hold no credential, and nothing if
 * it has a randomized placeholder. */
static const char *shown_value(const char *value)
{
    struct secret_reference reference;
    const char *rest = value;

    for (; header_rule_find_reference(rest, &reference); rest = reference.end) {
        if (reference.is_randomized)
            return NULL;
    }
    const char *first = value + (str_starts(value, "Bearer ") ? strlen("Bearer ") : 0);
    bool is_lone_reference = header_rule_find_reference(first, &reference) &&
                             reference.start == first && !*reference.end;
    return is_lone_reference ? value : HIDDEN_VALUE;
}

static int read_header(struct reading *reading, const char *name, const char *value,
                       struct error *err)
{
    json_auto_t *references = json_array();
    struct secret_reference reference;
    json_t *seal = NULL;

    int r = header_rule_check(name, value, err);
    if (r < 0)
        return r;
    if (str_equal(value, HIDDEN_VALUE))
        return err_set(
            err, -EINVAL,
            "the header %s has " HIDDEN_VALUE " from a sandbox's details; give its value", name);
    for (const char *rest = value; header_rule_find_reference(rest, &reference);
         rest = reference.end) {
        r = add_reference(reading, &reference, references, err);
        if (r < 0)
            return err_wrap(err, r, "the header %s", name);
    }
    r = keyrings_seal(reading->record->owner, value, &seal, err);
    if (r < 0)
        return r;
    return append(reading, name,
                  json_pack("{s:o, s:O, s:s*}", "seal", seal, "references", references, "shown",
                            shown_value(value)),
                  err);
}

static int read_rule(struct reading *reading, json_t *rule, struct error *err)
{
    static const struct field rule_fields[] = {{"transform", JSON_OBJECT}, {0}};
    static const struct field transform_fields[] = {{"headers", JSON_OBJECT}, {0}};
    const char *name;
    json_t *value;

    if (!json_is_object(rule))
        return err_set(err, -EINVAL, "a rule must be like {\"transform\": {\"headers\": {}}}");
    int r = fields_check(rule, rule_fields, "", err);
    if (r < 0)
        return r;
    json_t *transform = json_object_get(rule, "transform");
    r = fields_check(transform, transform_fields, "transform.", err);
    if (r < 0)
        return r;
    json_t *headers = json_object_get(transform, "headers");
    r = fields_check_texts(headers, "transform.headers", SIZE_MAX, err);
    if (r < 0)
        return r;
    json_object_foreach (headers, name, value) {
        r = read_header(reading, name, json_string_value(value), err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int read_host(struct reading *reading, const json_t *rules, struct error *err)
{
    size_t before = json_array_size(reading->headers);

    int r = header_rule_parse_host(&reading->where, reading->host, err);
    if (r < 0)
        return r;
    if (!json_is_array(rules))
        return err_set(err, -EINVAL, "give a list of rules");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        r = read_rule(reading, json_array_get(rules, i), err);
        if (r < 0)
            return r;
    }
    if (json_array_size(reading->headers) > before)
        return 0;
    return append(reading, "", json_object(), err);
}

int secret_settings_take_rules(struct record *record, const json_t *rules, struct error *err)
{
    json_auto_t *headers = json_array();
    struct reading reading = {.record = record, .headers = headers};
    json_t *list;
    AUTO_TASK(task);

    record_set_json(&record->headers, NULL);
    if (json_object_size(rules) == 0)
        return 0;
    if (*record->task) {
        int r = task_open(&task, &this_host.home, record->task, NULL, err);
        if (r < 0)
            return r;
        reading.task = &task;
    }
    json_object_foreach ((json_t *)rules, reading.host, list) {
        int r = read_host(&reading, list, err);
        if (r < 0)
            return err_wrap(err, r, "the rules for %.253s", reading.host);
    }
    record_set_json(&record->headers, json_incref(headers));
    return 0;
}
