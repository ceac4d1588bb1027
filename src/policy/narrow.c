#include "policy/narrow.h"

static bool covers_hosts(const struct rule *outer, const struct rule *inner)
{
    /* A wide range holds private addresses, but does not open them as a narrow one does. */
    if (inner->kind == RULE_RANGE)
        return rule_matches_host(outer, &inner->host) && outer->range.bits <= inner->range.bits &&
               (range_is_explicit(&outer->range) || !range_is_explicit(&inner->range));
    if (inner->kind == RULE_NAME)
        return rule_matches_host(outer, &inner->host);
    return outer->kind == RULE_SUBDOMAINS && (str_equal(outer->host.name, inner->host.name) ||
                                              rule_matches_host(outer, &inner->host));
}

static bool covers_ports(const struct rule *outer, const struct rule *inner)
{
    for (const struct port_range *ports = inner->ports; ports < inner->ports + inner->port_count;
         ports++) {
        /* A gap can only begin with the range, or just after one of the outer ones. */
        bool covered = rule_matches_port(outer, ports->first) &&
                       (outer->port_count > 0 || ports->last == ports->first);
        for (size_t i = 0; i < outer->port_count; i++) {
            uint16_t last = outer->ports[i].last;
            covered &=
                last < ports->first || last >= ports->last || rule_matches_port(outer, last + 1);
        }
        if (!covered)
            return false;
    }
    return true;
}

bool policy_rule_covers(const struct rule *outer, const struct rule *inner)
{
    bool covered = covers_hosts(outer, inner);

    for (size_t i = 0; covered && i < inner->method_count; i++)
        covered = rule_matches_method(outer, inner->methods[i]);
    for (size_t i = 0; covered && i < inner->path_count; i++)
        covered = rule_matches_path(outer, inner->paths[i]);
    return covered && covers_ports(outer, inner);
}

static json_t *spell_hosts(const struct rule *rule)
{
    if (rule->kind == RULE_RANGE)
        return json_sprintf("%s/%u", rule->host.name,
                            rule->range.bits - (address_is_v4(&rule->range.first) ? 96 : 0));
    return json_sprintf("%s%s",
                        rule->kind == RULE_NAME ? ""
                        : *rule->host.name      ? "*."
                                                : "*",
                        rule->host.name);
}

static json_t *spell_ports(const struct rule *rule)
{
    json_t *list = rule->port_count ? json_array() : NULL;

    for (const struct port_range *ports = rule->ports; ports < rule->ports + rule->port_count;
         ports++)
        json_array_append_new(list, ports->first == ports->last
                                        ? json_integer(ports->first)
                                        : json_sprintf("%u-%u", ports->first, ports->last));
    return list;
}

static json_t *spell_texts(const char *const *texts, size_t count)
{
    json_t *list = count ? json_array() : NULL;

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_string(texts[i]));
    return list;
}

static json_t *spell_both(const struct rule *outer, const struct rule *inner)
{
    return json_pack("{s:o, s:o*, s:o*, s:o*, s:o*, s:o*}", "host", spell_hosts(inner), "ports",
                     spell_ports(inner) ?: spell_ports(outer), "methods",
                     spell_texts(inner->methods, inner->method_count)
                         ?: spell_texts(outer->methods, outer->method_count),
                     "paths",
                     spell_texts(inner->paths, inner->path_count)
                         ?: spell_texts(outer->paths, outer->path_count),
                     "exact", inner->is_exact || outer->is_exact ? json_true() : NULL, "ask",
                     inner->asks || outer->asks ? json_true() : NULL);
}

static int refuse(const char *key, const char *what, struct error *err)
{
    return err_set(
        err, -EPERM,
        "%s: %.200s is not within the task's grant, which can only be narrowed; begin another task",
        key, what);
}

static struct host_list rules_of(const struct policy *policy)
{
    return (struct host_list){policy->rules, policy->rule_count};
}

/* Appends what `inner` has in common with each rule that covers it. */
static void add_within(struct host_list outer, const struct rule *inner, json_t *list)
{
    for (size_t i = 0; i < outer.count; i++) {
        if (policy_rule_covers(&outer.rules[i], inner))
            json_array_append_new(list, spell_both(&outer.rules[i], inner));
    }
}

/* Each of the rules must be within `outer` or `other`. */
static int narrow_rules(const char *key, struct host_list outer, struct host_list other,
                        struct host_list asked, json_t *list, struct error *err)
{
    for (size_t i = 0; i < asked.count; i++) {
        size_t before = json_array_size(list);
        add_within(outer, &asked.rules[i], list);
        if (json_array_size(list) == before)
            add_within(other, &asked.rules[i], list);
        if (json_array_size(list) == before)
            return refuse(key, asked.rules[i].text, err);
        if (json_array_size(list) > POLICY_MAX_RULES)
            return err_set(err, -E2BIG, "a policy has at most %d rules", POLICY_MAX_RULES);
    }
    return 0;
}

static bool lists(const struct host_list *list, const struct rule *rule)
{
    for (size_t i = 0; i < list->count; i++) {
        if (policy_rule_covers(&list->rules[i], rule))
            return true;
    }
    return false;
}

static int check_hosts(const char *key, const struct host_list *grant,
                       const struct host_list *asked, struct error *err)
{
    for (size_t i = 0; i < asked->count; i++) {
        if (!lists(grant, &asked->rules[i]))
            return refuse(key, asked->rules[i].text, err);
    }
    return 0;
}

static int check_pins_and_secrets(const struct policy *grant, const struct policy *asked,
                                  struct error *err)
{
    const json_t *theirs = json_object_get(grant->json, "secrets");

    for (const struct pin *pin = asked->pins; pin < asked->pins + asked->pin_count; pin++) {
        if (!policy_has_pin(grant, pin))
            return refuse("resolve", pin->host.name, err);
    }
    for (size_t i = 0; i < asked->secret_count; i++) {
        const json_t *secret = json_array_get(json_object_get(asked->json, "secrets"), i);
        size_t found = 0;
        while (found < grant->secret_count && !json_equal(json_array_get(theirs, found), secret))
            found++;
        if (found == grant->secret_count)
            return refuse("secrets", asked->secrets[i].name, err);
    }
    return 0;
}

static json_t *given(const struct policy *policy, const char *key)
{
    json_t *value = json_object_get(policy->json, key);

    return json_is_null(value) ? NULL : value;
}

static int check_caps(const struct policy *grant, const struct policy *asked, struct error *err)
{
    const struct {
        const char *key;
        bool exceeds;
    } caps[] = {
        {"max_connections", asked->max_connections > grant->max_connections},
        {"max_transfer", asked->max_transfer_bytes > grant->max_transfer_bytes},
        {"approval_timeout", asked->approval_ms > grant->approval_ms},
    };

    for (size_t i = 0; i < ARRAY_LEN(caps); i++) {
        if (caps[i].exceeds && given(asked, caps[i].key))
            return refuse(caps[i].key, "so much", err);
    }
    return 0;
}

/* A person may be asked for what the grant allows or would ask for, and for nothing else. */
static int narrow_askable(const struct policy *grant, const struct policy *asked, json_t *json,
                          struct error *err)
{
    json_t *theirs = given(grant, "ask_unlisted"), *ours = given(asked, "ask_unlisted");
    json_auto_t *list = json_array();
    int r = 0;

    if (asked->askable.count == 0 || json_is_true(theirs))
        return 0;
    if (json_is_array(ours)) {
        r = narrow_rules("ask_unlisted", rules_of(grant), grant->askable, asked->askable, list,
                         err);
    } else {
        json_array_extend(list, given(asked, "allow") ? given(grant, "allow") : NULL);
        json_array_extend(list, theirs);
    }
    if (r < 0)
        return r;
    if (json_array_size(list) == 0)
        return refuse("ask_unlisted", "asking for other hosts", err);
    return json_object_set(json, "ask_unlisted", list) < 0 ? err_set(err, -ENOMEM, "out of memory")
                                                           : 0;
}

int policy_narrow(const struct policy *grant, const struct policy *asked, struct policy *ret,
                  struct error *err)
{
    json_auto_t *json = json_object();
    json_auto_t *rules = json_array();
    json_auto_t *private = json_array();
    struct json_place place;

    int r =
        narrow_rules("allow", rules_of(grant), (struct host_list){0}, rules_of(asked), rules, err);
    if (r < 0)
        return r;
    r = check_pins_and_secrets(grant, asked, err);
    if (r < 0)
        return r;
    r = check_hosts("trusted_hosts", &grant->trusted, &asked->trusted, err);
    if (r < 0)
        return r;
    r = check_hosts("cleared_hosts", &grant->cleared, &asked->cleared, err);
    if (r < 0)
        return r;
    r = check_caps(grant, asked, err);
    if (r < 0)
        return r;

    json_array_extend(private, given(grant, "private_hosts"));
    for (size_t i = 0; i < asked->private.count; i++) {
        if (!lists(&grant->private, &asked->private.rules[i]))
            json_array_append_new(private, json_string(asked->private.rules[i].text));
    }
    for (const char *const *key = policy_keys; *key; key++) {
        json_t *value = !given(asked, *key) || str_equal(*key, "resolve") ? given(grant, *key)
                        : str_equal(*key, "allow")                        ? rules
                        : str_equal(*key, "private_hosts")                ? private
                                                                          : given(asked, *key);
        if (value && json_object_set(json, *key, value) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    r = narrow_askable(grant, asked, json, err);
    if (r < 0)
        return r;
    return policy_parse(ret, json, &place, err);
}
