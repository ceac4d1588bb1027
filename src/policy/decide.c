#include "policy/decide.h"

#include <stdarg.h>

#define CEILING "the server's policy"

struct decision deny(const char *format, ...)
{
    struct decision decision = {0};
    va_list args;

    va_start(args, format);
    vsnprintf(decision.reason, sizeof(decision.reason), format, args);
    va_end(args);
    return decision;
}

int grant_check(const struct grant *grant, struct error *err)
{
    for (size_t i = 0; grant->ceiling && i < grant->policy->pin_count; i++) {
        const struct pin *pin = &grant->policy->pins[i];
        if (!policy_has_pin(grant->ceiling, pin))
            return err_set(err, -EPERM,
                           "--resolve %s would widen " CEILING "; only its operator can pin a name",
                           pin->host.name);
    }
    return 0;
}

const struct pin *grant_find_pin(const struct grant *grant, const struct host *host)
{
    return policy_find_pin(grant->ceiling ?: grant->policy, host);
}

enum address_class host_classify(const struct host *host)
{
    static const char *const names[] = {"metadata.google.internal", "metadata.goog",
                                        "instance-data.ec2.internal"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (str_equal(host->name, names[i]))
            return ADDRESS_FORBIDDEN;
    }
    return host->is_address ? address_classify(&host->address) : ADDRESS_PUBLIC;
}

static struct decision deny_forbidden(const char *what)
{
    return deny("%s is a cloud metadata, link-local or multicast address, which no rule opens",
                what);
}

/* A rule with no restriction wins, since it spares the proxy from reading the traffic. A rule that
 * needs an approval is used only if no other matches. */
static const struct rule *find_rule(const struct policy *policy, const struct target *target,
                                    const struct http_request_line *request, bool explicit_only)
{
    const struct rule *found = NULL;

    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
         rule++) {
        if (!rule_matches_host(rule, &target->host) || !rule_matches_port(rule, target->port) ||
            (explicit_only && !range_is_explicit(&rule->range)))
            continue;
        if (!rule_restricts_requests(rule))
            return rule;
        if ((!found || found->asks) && (!request || rule_matches_request(rule, request)))
            found = rule;
    }
    return found;
}

static struct decision deny_by(const struct policy *policy, const char *whose,
                               const struct target *target, const struct http_request_line *request,
                               bool is_private)
{
    if (request && find_rule(policy, target, NULL, is_private))
        return deny("%s does not allow %.20s %.*s there%s", whose, request->method,
                    (int)MIN(strcspn(request->path, "?"), 200), request->path,
                    path_is_plain(request->path) ? ""
                                                 : ", nor any path that servers read differently");
    if (find_rule(policy, target, NULL, false))
        return deny("it is a private address, and %s has no rule for it in particular", whose);
    return deny("no rule in %s allows it", whose);
}

static struct decision decide(const struct grant *grant, const struct target *target,
                              const struct http_request_line *request, bool is_private)
{
    const struct rule *limit =
        grant->ceiling ? find_rule(grant->ceiling, target, request, is_private) : NULL;
    const struct rule *rule = find_rule(grant->policy, target, request, is_private);

    if (grant->ceiling && !limit)
        return deny_by(grant->ceiling, CEILING, target, request, is_private);
    if (rule)
        return (struct decision){
            .allowed = true,
            .rule = rule,
            .asks = rule->asks,
            .by_request =
                rule_restricts_requests(rule) || (limit && rule_restricts_requests(limit)),
        };

    struct decision denial =
        deny_by(grant->policy, "the sandbox's policy", target, request, is_private);
    snprintf(denial.flag, sizeof(denial.flag), "--allow %s", target_format(target).text);
    return denial;
}

struct decision decide_target(const struct grant *grant, const struct target *target,
                              const struct http_request_line *request)
{
    const struct host_list *askable = &grant->policy->askable;
    const struct policy approved = {.rules = askable->rules, .rule_count = askable->count};
    enum address_class class = host_classify(&target->host);

    if (class == ADDRESS_FORBIDDEN)
        return deny_forbidden("it");
    if (grant->is_approved && class == ADDRESS_PUBLIC)
        return decide(&(struct grant){&approved, .ceiling = grant->ceiling}, target, request,
                      false);
    return decide(grant, target, request, class == ADDRESS_PRIVATE);
}

struct decision decide_unlisted(const struct grant *grant, const struct target *target)
{
    const struct grant approved = {grant->policy, grant->ceiling, true};
    const struct pin *pin = grant_find_pin(grant, &target->host);

    if (grant->policy->askable.count == 0)
        return decide_target(grant, target, NULL);
    if (pin && address_classify(&pin->address) == ADDRESS_FORBIDDEN)
        return decide_address(grant, target, &pin->address, false);
    return decide_target(&approved, target, NULL);
}

struct decision decide_address(const struct grant *grant, const struct target *target,
                               const struct address *address, bool own)
{
    struct target resolved = {{.is_address = true, .address = *address}, target->port};
    const struct pin *pin = grant_find_pin(grant, &target->host);
    enum address_class class = address_classify(address);

    snprintf(resolved.host.name, sizeof(resolved.host.name), "%s", address_format(address).text);
    if (class == ADDRESS_FORBIDDEN)
        return deny_forbidden(resolved.host.name);
    if ((class == ADDRESS_PUBLIC && !own) ||
        (pin && memcmp(&pin->address, address, sizeof(*address)) == 0))
        return (struct decision){.allowed = true};

    struct decision decision = decide(grant, &resolved, NULL, true);
    if (decision.allowed || target->host.is_address)
        return decision;
    decision =
        deny("it resolves to %s, a private address that %s does not open", resolved.host.name,
             grant->ceiling ? CEILING " or the sandbox's" : "the sandbox's policy");
    if (!grant->ceiling)
        snprintf(decision.flag, sizeof(decision.flag), "--resolve %s=%s", target->host.name,
                 address_format(address).text);
    return decision;
}

static bool lists(const struct host_list *list, const struct target *target)
{
    for (const struct rule *rule = list->rules; rule && rule < list->rules + list->count; rule++) {
        if (rule_matches_host(rule, &target->host) && rule_matches_port(rule, target->port))
            return true;
    }
    return false;
}

struct decision decide_labels(const struct grant *grant, const struct target *target,
                              unsigned labels)
{
    if (!labels_seal(labels) || lists(&grant->policy->cleared, target))
        return (struct decision){.allowed = true};

    struct decision denial = deny("the sandbox holds both untrusted and private data, and this "
                                  "host is not cleared for private data");
    snprintf(denial.flag, sizeof(denial.flag), "--cleared-host %s", target_format(target).text);
    return denial;
}

unsigned grant_labels_of(const struct grant *grant, const struct target *target)
{
    bool is_private = lists(&grant->policy->private, target) ||
                      (grant->ceiling && lists(&grant->ceiling->private, target));

    return (lists(&grant->policy->trusted, target) ? 0 : LABEL_UNTRUSTED) |
           (is_private ? LABEL_PRIVATE : 0);
}
