#include "policy/policy.h"

#include "base/units.h"

#include <ctype.h>

#define DEFAULT_MAX_CONNECTIONS 128
#define DEFAULT_MAX_TRANSFER (16 * GIB)
#define DEFAULT_APPROVAL_MS (UINT64_C(600) * 1000)

const char *const policy_keys[] = {"allow",
                                   "resolve",
                                   "secrets",
                                   "max_connections",
                                   "max_transfer",
                                   "trusted_hosts",
                                   "private_hosts",
                                   "cleared_hosts",
                                   "approval_timeout",
                                   "ask_unlisted",
                                   NULL};

bool policy_has_key(const char *key)
{
    for (const char *const *known = policy_keys; *known; known++) {
        if (str_equal(key, *known))
            return true;
    }
    return false;
}

/* On a failure, `place` is left at the fault. */
struct parser {
    struct policy *policy;
    struct json_place *place;
    struct error *err;
};

typedef int (*item_fn)(struct parser *parser, void *owner, json_t *value);

struct field {
    const char *key;
    item_fn read;
};

static int read_at(struct parser *parser, const char *key, size_t index, item_fn read, void *owner,
                   json_t *value)
{
    struct json_place *place = parser->place;

    place->steps[place->depth].key = key;
    place->steps[place->depth++].index = index;
    int r = read(parser, owner, value);
    place->depth -= r == 0;
    return r;
}

static int refuse_key(struct parser *parser, void *fields, json_t *value)
{
    char known[200] = "";

    (void)value;
    for (const struct field *field = fields; field->key; field++)
        snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s", *known ? ", " : "",
                 field->key);
    return err_set(parser->err, -EINVAL, "this key is unknown; the keys here are %s", known);
}

/* In the order of `fields`, whose first must be there. */
static int read_object(struct parser *parser, json_t *object, const struct field *fields,
                       void *owner)
{
    const char *key;
    json_t *value;
    int r = 0;

    json_object_foreach (object, key, value) {
        const struct field *field = fields;
        while (field->key && !str_equal(field->key, key))
            field++;
        if (!field->key)
            return read_at(parser, key, 0, refuse_key, (void *)fields, value);
    }
    if (!json_object_get(object, fields->key))
        return err_set(parser->err, -EINVAL, "write an object with a \"%s\"", fields->key);
    for (; r == 0 && fields->key; fields++) {
        value = json_object_get(object, fields->key);
        r = value ? read_at(parser, fields->key, 0, fields->read, owner, value) : 0;
    }
    return r;
}

static int read_list(struct parser *parser, json_t *list, item_fn read, void *owner)
{
    int r = json_is_array(list) ? 0 : err_set(parser->err, -EINVAL, "write a list, in [ and ]");

    for (size_t i = 0; r == 0 && i < json_array_size(list); i++)
        r = read_at(parser, NULL, i, read, owner, json_array_get(list, i));
    return r;
}

static int read_text(struct parser *parser, json_t *value, const char **ret_text)
{
    *ret_text = json_string_value(value);
    return *ret_text && **ret_text ? 0
                                   : err_set(parser->err, -EINVAL, "write some text, in quotes");
}

static int read_quantity(struct parser *parser, json_t *value,
                         int (*parse)(const char *, uint64_t *, struct error *), uint64_t *ret)
{
    AUTO_FREE char *number = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);

    return parse(json_string_value(value) ?: number ?: "", ret, parser->err);
}

static int read_host(struct parser *parser, void *rule, json_t *value)
{
    const char *text;

    int r = read_text(parser, value, &text);
    if (r < 0)
        return r;
    return rule_parse(rule, text, parser->err);
}

static int read_port(struct parser *parser, void *rule, json_t *value)
{
    AUTO_FREE char *number = json_dumps(value, JSON_ENCODE_ANY);

    return rule_add_ports(rule, json_string_value(value) ?: number ?: "", parser->err);
}

static int read_method(struct parser *parser, void *rule, json_t *value)
{
    const char *text;

    int r = read_text(parser, value, &text);
    if (r < 0)
        return r;
    return rule_add_method(rule, text, parser->err);
}

static int read_path(struct parser *parser, void *rule, json_t *value)
{
    const char *text;

    int r = read_text(parser, value, &text);
    if (r < 0)
        return r;
    return rule_add_path(rule, text, parser->err);
}

static int read_restriction(struct parser *parser, json_t *list, item_fn read, void *rule)
{
    if (json_is_array(list) && json_array_size(list) == 0)
        return err_set(parser->err, -EINVAL,
                       "an empty list is ambiguous; leave out the key to allow any, or the rule to "
                       "allow none");
    return read_list(parser, list, read, rule);
}

static int read_ports(struct parser *parser, void *rule, json_t *list)
{
    if (((struct rule *)rule)->port_count > 0)
        return err_set(parser->err, -EINVAL,
                       "it is ambiguous, since \"host\" gives a port too; keep one");
    return read_restriction(parser, list, read_port, rule);
}

static int read_methods(struct parser *parser, void *rule, json_t *list)
{
    return read_restriction(parser, list, read_method, rule);
}

static int read_paths(struct parser *parser, void *rule, json_t *list)
{
    return read_restriction(parser, list, read_path, rule);
}

static int read_truth(struct parser *parser, void *unused, json_t *value)
{
    (void)unused;
    return json_is_boolean(value) ? 0 : err_set(parser->err, -EINVAL, "write true or false");
}

static int read_ask(struct parser *parser, void *rule, json_t *value)
{
    ((struct rule *)rule)->asks = json_is_true(value);
    return read_truth(parser, NULL, value);
}

static int read_exact(struct parser *parser, void *owner, json_t *value)
{
    struct rule *rule = owner;

    rule->is_exact = json_is_true(value);
    if (rule->is_exact && rule->path_count == 0)
        return err_set(parser->err, -EINVAL, "it applies to \"paths\"; list some, or leave it out");
    return read_truth(parser, NULL, value);
}

/* "after_untrusted" is a mark for whoever reviews a learnt policy, and has no effect. */
static int read_one_rule(struct parser *parser, struct rule *rule, json_t *value)
{
    static const struct field fields[] = {
        {"host", read_host},
        {"ports", read_ports},
        {"methods", read_methods},
        {"paths", read_paths},
        {"exact", read_exact},
        {"ask", read_ask},
        {"after_untrusted", read_truth},
        {0},
    };

    return json_is_object(value) ? read_object(parser, value, fields, rule)
                                 : read_host(parser, rule, value);
}

static int read_rule(struct parser *parser, void *owner, json_t *value)
{
    struct policy *policy = owner;

    if (policy->rule_count == POLICY_MAX_RULES)
        return err_set(parser->err, -E2BIG, "a policy has at most %d rules", POLICY_MAX_RULES);
    return read_one_rule(parser, &policy->rules[policy->rule_count++], value);
}

static int read_rules(struct parser *parser, void *policy, json_t *list)
{
    return read_list(parser, list, read_rule, policy);
}

static int read_listed_host(struct parser *parser, void *owner, json_t *value)
{
    struct host_list *list = owner;
    struct rule *rule = &list->rules[list->count++];

    int r = read_host(parser, rule, value);
    if (r < 0)
        return r;
    return rule->port_count ? 0 : rule_add_ports(rule, "*", parser->err);
}

static int read_hosts(struct parser *parser, struct host_list *hosts, item_fn read, json_t *list)
{
    if (json_array_size(list) > POLICY_MAX_RULES)
        return err_set(parser->err, -E2BIG, "a list has at most %d hosts", POLICY_MAX_RULES);
    hosts->rules = calloc(1 + json_array_size(list), sizeof(struct rule));
    return hosts->rules ? read_list(parser, list, read, hosts)
                        : err_set(parser->err, -ENOMEM, "out of memory");
}

static int read_trusted(struct parser *parser, void *policy, json_t *list)
{
    return read_hosts(parser, &((struct policy *)policy)->trusted, read_listed_host, list);
}

static int read_private(struct parser *parser, void *policy, json_t *list)
{
    return read_hosts(parser, &((struct policy *)policy)->private, read_listed_host, list);
}

static int read_cleared(struct parser *parser, void *policy, json_t *list)
{
    return read_hosts(parser, &((struct policy *)policy)->cleared, read_listed_host, list);
}

static int read_askable_rule(struct parser *parser, void *owner, json_t *value)
{
    struct host_list *list = owner;

    return read_one_rule(parser, &list->rules[list->count++], value);
}

static int read_askable(struct parser *parser, void *policy, json_t *value)
{
    static const char *const everything[] = {"*:*", "0.0.0.0/0:*", "[::/0]:*"};
    struct host_list *askable = &((struct policy *)policy)->askable;
    int r = 0;

    if (json_is_array(value))
        return read_hosts(parser, askable, read_askable_rule, value);
    if (!json_is_true(value))
        return read_truth(parser, NULL, value);
    askable->rules = calloc(ARRAY_LEN(everything), sizeof(struct rule));
    if (!askable->rules)
        return err_set(parser->err, -ENOMEM, "out of memory");
    for (; r == 0 && askable->count < ARRAY_LEN(everything); askable->count++)
        r = rule_parse(&askable->rules[askable->count], everything[askable->count], parser->err);
    return r;
}

static int read_pin(struct parser *parser, void *name, json_t *value)
{
    struct policy *policy = parser->policy;
    struct host host, address;
    const char *text;

    int r = read_text(parser, value, &text);
    if (r < 0)
        return r;
    r = host_parse_typed(name, strlen(name), &host, parser->err);
    if (r < 0)
        return r;
    size_t len = strlen(text), bracket = len > 2 && *text == '[' && text[len - 1] == ']';
    r = host_parse_typed(text + bracket, len - 2 * bracket, &address, parser->err);
    if (r < 0)
        return r;
    if (host.is_address || !address.is_address)
        return err_set(parser->err, -EINVAL,
                       "pin a name to an address, like db.internal to 10.0.0.5");
    if (policy_find_pin(policy, &host))
        return err_set(parser->err, -EINVAL, "%s is pinned twice; keep one", host.name);
    policy->pins[policy->pin_count++] = (struct pin){host, address.address};
    return 0;
}

static int read_pins(struct parser *parser, void *policy, json_t *object)
{
    const char *name;
    json_t *value;

    (void)policy;
    if (!json_is_object(object))
        return err_set(parser->err, -EINVAL,
                       "write an object like {\"db.internal\": \"10.0.0.5\"}");
    json_object_foreach (object, name, value) {
        int r = read_at(parser, name, 0, read_pin, (void *)name, value);
        if (r < 0)
            return r;
    }
    return 0;
}

static int read_secret_host(struct parser *parser, void *secret, json_t *value)
{
    const char *text;

    int r = read_text(parser, value, &text);
    if (r < 0)
        return r;
    return secret_set_host(secret, text, parser->err);
}

static int read_variable(struct parser *parser, json_t *value, const char **ret_name)
{
    const char *name = json_string_value(value) ?: "";
    size_t len = 0;

    while (isalpha((unsigned char)name[len]) || name[len] == '_' ||
           (len && isdigit((unsigned char)name[len])))
        len++;
    *ret_name = name;
    if (len == 0 || name[len]) /* not quoted: it may be the secret itself */
        return err_set(parser->err, -EINVAL,
                       "give the name of a variable, like API_KEY, and not its value");
    return 0;
}

static int read_secret_name(struct parser *parser, void *owner, json_t *value)
{
    struct secret *secret = owner;

    int r = read_variable(parser, value, &secret->name);
    secret->origin = secret->name;
    secret->signs = str_equal(secret->name, "AWS_ACCESS_KEY_ID") ||
                    str_equal(secret->name, "AWS_SECRET_ACCESS_KEY");
    if (secret->signs)
        secret->name = "AWS_ACCESS_KEY_ID";
    return r;
}

static int read_secret_env(struct parser *parser, void *owner, json_t *value)
{
    struct secret *secret = owner;

    if (secret->signs)
        return err_set(parser->err, -EINVAL,
                       "AWS keys come from their usual variables; leave this out");
    return read_variable(parser, value, &secret->origin);
}

static int read_secret_file(struct parser *parser, void *owner, json_t *value)
{
    ((struct secret *)owner)->source = SECRET_FROM_FILE;
    return read_text(parser, value, &((struct secret *)owner)->origin);
}

static int read_secret_stored(struct parser *parser, void *owner, json_t *value)
{
    ((struct secret *)owner)->source = SECRET_FROM_STORE;
    return read_text(parser, value, &((struct secret *)owner)->origin);
}

static int read_word(struct parser *parser, void *owner, json_t *value)
{
    (void)owner;
    return json_is_string(value) ? 0 : err_set(parser->err, -EINVAL, "write each word in quotes");
}

static int read_secret_command(struct parser *parser, void *owner, json_t *value)
{
    struct secret *secret = owner;

    secret->source = SECRET_FROM_COMMAND;
    secret->command = value;
    if (json_array_size(value) == 0)
        return err_set(parser->err, -EINVAL,
                       "write a list of words, like [\"vault-keys\", \"--json\"]");
    return read_list(parser, value, read_word, NULL);
}

static int read_secret_lifetime(struct parser *parser, void *secret, json_t *value)
{
    return read_quantity(parser, value, parse_duration, &((struct secret *)secret)->lifetime_ms);
}

static int read_secret(struct parser *parser, void *owner, json_t *value)
{
    static const struct field fields[] = {
        {"name", read_secret_name},         {"host", read_secret_host},
        {"env", read_secret_env},           {"file", read_secret_file},
        {"command", read_secret_command},   {"stored", read_secret_stored},
        {"lifetime", read_secret_lifetime}, {0},
    };
    struct policy *policy = owner;

    if (policy->secret_count == POLICY_MAX_SECRETS)
        return err_set(parser->err, -E2BIG, "a policy has at most %d secrets", POLICY_MAX_SECRETS);
    struct secret *secret = &policy->secrets[policy->secret_count++];
    secret->lifetime_ms = UINT64_MAX;
    int r = read_object(parser, value, fields, secret);
    if (r < 0)
        return r;
    if (!secret->where.text)
        return err_set(parser->err, -EINVAL, "give the \"host\" that the secret is for");
    int sources = !!json_object_get(value, "env") + !!json_object_get(value, "file") +
                  !!json_object_get(value, "stored") + !!secret->command;
    if (sources > 1)
        return err_set(
            parser->err, -EINVAL,
            "it is ambiguous; give one of \"env\", \"file\", \"command\" and \"stored\"");
    return 0;
}

static int read_secrets(struct parser *parser, void *policy, json_t *list)
{
    return read_list(parser, list, read_secret, policy);
}

static int read_max_connections(struct parser *parser, void *owner, json_t *value)
{
    uint64_t *most = &((struct policy *)owner)->max_connections;

    int r = read_quantity(parser, value, parse_count, most);
    if (r == 0 && (*most < 1 || *most > POLICY_MAX_CONNECTIONS))
        return err_set(parser->err, -ERANGE, "the cap on connections must be from 1 to %d",
                       POLICY_MAX_CONNECTIONS);
    return r;
}

static int read_max_transfer(struct parser *parser, void *policy, json_t *value)
{
    return read_quantity(parser, value, parse_size, &((struct policy *)policy)->max_transfer_bytes);
}

static int read_approval_timeout(struct parser *parser, void *policy, json_t *value)
{
    uint64_t *ms = &((struct policy *)policy)->approval_ms;

    int r = read_quantity(parser, value, parse_duration, ms);
    if (r == 0 && (*ms == 0 || *ms > POLICY_MAX_APPROVAL_MS))
        return err_set(parser->err, -ERANGE, "an approval lasts from 1 ms to a day");
    return r;
}

int policy_parse(struct policy *policy, json_t *json, struct json_place *ret_place,
                 struct error *err)
{
    static const item_fn readers[] = {
        read_rules,   read_pins,    read_secrets, read_max_connections,  read_max_transfer,
        read_trusted, read_private, read_cleared, read_approval_timeout, read_askable};
    struct parser parser = {policy, ret_place, err};
    int r = 0;

    *ret_place = (struct json_place){0};
    *policy = (struct policy){
        .json = json_incref(json),
        .rules = calloc(1 + json_array_size(json_object_get(json, "allow")), sizeof(struct rule)),
        .pins = calloc(1 + json_object_size(json_object_get(json, "resolve")), sizeof(struct pin)),
        .secrets =
            calloc(1 + json_array_size(json_object_get(json, "secrets")), sizeof(struct secret)),
        .approval_ms = DEFAULT_APPROVAL_MS,
        .max_connections = DEFAULT_MAX_CONNECTIONS,
        .max_transfer_bytes = DEFAULT_MAX_TRANSFER,
    };
    if (!policy->rules || !policy->pins || !policy->secrets)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; r == 0 && policy_keys[i]; i++) {
        json_t *value = json_object_get(json, policy_keys[i]);
        if (value && !json_is_null(value))
            r = read_at(&parser, policy_keys[i], 0, readers[i], policy, value);
    }
    return r;
}

int policy_load(struct policy *policy, const char *text, struct error *err)
{
    json_auto_t *json = json_loads(*text ? text : "{}", JSON_REJECT_DUPLICATES, NULL);
    struct json_place place;

    int r = policy_parse(policy, json, &place, err);
    return r == 0 && !json_is_object(json) ? err_set(err, -EINVAL, "the policy is malformed") : r;
}

int policy_dump(const struct policy *policy, char **ret_text, struct error *err)
{
    AUTO_FREE char *text =
        json_object_size(policy->json) ? json_dumps(policy->json, JSON_COMPACT) : strdup("");

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    if (strlen(text) > POLICY_MAX_BYTES)
        return err_set(err, -E2BIG, "the network policy exceeds %s; use wildcards or ranges",
                       format_size(POLICY_MAX_BYTES).text);
    *ret_text = text;
    text = NULL;
    return 0;
}

void policy_done(struct policy *policy)
{
    free(policy->rules);
    free(policy->pins);
    free(policy->secrets);
    free(policy->trusted.rules);
    free(policy->private.rules);
    free(policy->cleared.rules);
    free(policy->askable.rules);
    json_decref(policy->json);
    *policy = (struct policy){0};
}

const struct pin *policy_find_pin(const struct policy *policy, const struct host *host)
{
    for (size_t i = 0; i < policy->pin_count; i++) {
        if (str_equal(policy->pins[i].host.name, host->name))
            return &policy->pins[i];
    }
    return NULL;
}

bool policy_has_pin(const struct policy *policy, const struct pin *pin)
{
    const struct pin *own = policy_find_pin(policy, &pin->host);

    return own && memcmp(&own->address, &pin->address, sizeof(pin->address)) == 0;
}

bool policy_asks(const struct policy *policy)
{
    for (size_t i = 0; i < policy->rule_count; i++) {
        if (policy->rules[i].asks)
            return true;
    }
    return policy->askable.count > 0;
}
