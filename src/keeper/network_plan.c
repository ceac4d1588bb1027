#include "keeper/network_plan.h"

#include "egress/authority_file.h"
#include "egress/placeholder.h"
#include "egress/upstream.h"
#include "jail/child.h"
#include "policy/decide.h"
#include "wire/control.h"
#include "wire/protocol.h"

/* As the API writes the policy of a sandbox that has no network, which is its default. */
#define CLOSED_POLICY "{\"allow\":[]}"

static bool restricts_requests(const struct policy *policy)
{
    for (size_t i = 0; i < policy->rule_count; i++) {
        if (rule_restricts_requests(&policy->rules[i]))
            return true;
    }
    for (size_t i = 0; i < policy->askable.count; i++) {
        if (rule_restricts_requests(&policy->askable.rules[i]))
            return true;
    }
    return false;
}

static void put_variables(struct buffer *out, json_t *variables)
{
    const char *name;
    json_t *value;

    buffer_put_u32(out, (uint32_t)json_object_size(variables));
    json_object_foreach (variables, name, value) {
        const char *text = json_string_value(value);
        buffer_put_u32(out, (uint32_t)(strlen(name) + strlen(text) + sizeof("=")));
        buffer_printf(out, "%s=%s%c", name, text, '\0');
    }
}

static void put_trust(const struct network_plan *plan, enum trust trust, const char *certificate)
{
    json_auto_t *variables = json_object();

    placeholder_set_trust(variables, trust, plan->may_change);
    if (trust == TRUST_NEEDED)
        json_object_set_new(variables, GUEST_JAVA_OPTIONS,
                            json_string("-Djavax.net.ssl.trustStore=" GUEST_JAVA_CERTIFICATES));
    buffer_put_u32(plan->trust, trust == TRUST_NEEDED);
    buffer_put_str(plan->trust, certificate);
    put_variables(plan->trust, variables);
    put_variables(plan->trust, plan->secrets->placeholders);
}

static void put_private_names(struct buffer *out, const struct policy *pinning)
{
    AUTO_BUFFER struct buffer list = {0};
    uint32_t count = 0;

    for (const struct pin *pin = pinning->pins; pin < pinning->pins + pinning->pin_count; pin++) {
        if (address_classify(&pin->address) == ADDRESS_PUBLIC)
            continue;
        buffer_put_str(&list, pin->host.name);
        count++;
    }
    buffer_put_u32(out, count);
    buffer_put(out, list.data, list.len);
    out->failed |= list.failed;
}

static int read_authority(struct buffer *pem, const char **ret_certificate, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    return authority_file_read(&home, pem, ret_certificate, err);
}

static int load_grant(struct policy *policy, const char *policy_text, struct policy *ceiling,
                      const char *ceiling_text, struct error *err)
{
    int r = policy_load(policy, policy_text, err);
    if (r < 0)
        return r;
    r = policy_load(ceiling, ceiling_text, err);
    if (r < 0)
        return r;
    return grant_check(&(struct grant){policy, .ceiling = *ceiling_text ? ceiling : NULL}, err);
}

struct reading {
    const char *policy, *ceiling;
    bool parses;
};

/* Writes: u64 how long an approval may take, u32 whether there are rules, u32 whether the proxy
 * must see inside TLS, and the list of private names. */
static int summarize(void *context, struct buffer *summary, struct error *err)
{
    const struct reading *reading = context;
    AUTO_POLICY struct policy policy = {0};
    AUTO_POLICY struct policy ceiling = {0};

    int r =
        reading->parses ? load_grant(&policy, reading->policy, &ceiling, reading->ceiling, err) : 0;
    if (r < 0)
        return r;
    buffer_put_u64(summary, policy.approval_ms);
    buffer_put_u32(summary, policy.rule_count > 0 || policy.askable.count > 0);
    buffer_put_u32(summary, policy.private.count > 0 || ceiling.private.count > 0 ||
                                policy.cleared.count > 0 || restricts_requests(&policy) ||
                                restricts_requests(&ceiling));
    put_private_names(summary, *reading->ceiling ? &ceiling : &policy);
    return summary->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

/* A sandbox that asks for nothing pays for no parsing. A policy may come from the API, and so root
 * leaves any text that it does not know already to a confined child. */
static int read_policy(const struct network_plan *plan, const char *policy, const char *ceiling,
                       struct buffer *summary, struct error *err)
{
    struct reading reading = {policy, ceiling, *policy || plan->may_change};
    const struct child_job job = {"the policy's parser", summarize, &reading,
                                  .confinement = &privilege_only_descriptors};

    if (*policy && !str_equal(policy, CLOSED_POLICY))
        return child_call(&job, summary, err);
    return summarize(&reading, summary, err);
}

int network_plan_make(struct network_plan *plan, const char *policy_text, const char *ceiling_text,
                      struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer authority = {0};
    struct upstream_settings settings = {"", "", ""};
    const char *certificate = "";
    struct upstreams upstreams;

    int r = read_policy(plan, policy_text, ceiling_text, &bytes, err);
    if (r < 0)
        return r;
    struct cursor summary = cursor_over(bytes.data, bytes.len);
    plan->approval_ms = cursor_u64(&summary);
    plan->has_rules = cursor_u32(&summary) != 0;
    bool reads_requests = cursor_u32(&summary) != 0 || plan->secrets->guards_hosts;
    size_t names_len = cursor_left(&summary);
    const uint8_t *private_names = cursor_take(&summary, names_len);
    if (summary.failed)
        return err_set(err, -EPROTO, "the policy's parser gave a malformed answer");
    plan->opens_tls = (plan->has_rules || plan->may_change) && (reads_requests || plan->may_seal);
    if (plan->has_rules)
        settings = upstream_settings_from_env();
    r = upstreams_parse(&upstreams, &settings, err);
    if (r < 0)
        return r;
    enum trust trust = plan->opens_tls       ? TRUST_NEEDED
                       : plan->may_get_rules ? TRUST_AHEAD
                                             : TRUST_NONE;
    r = trust == TRUST_NONE ? 0 : read_authority(&authority, &certificate, err);
    if (r < 0 && trust == TRUST_NEEDED)
        return r;
    put_trust(plan, r < 0 ? TRUST_NONE : trust, r < 0 ? "" : certificate);

    buffer_put_u32(plan->for_guest, plan->has_rules);
    buffer_put(plan->for_guest, private_names, names_len);
    buffer_put(plan->for_guest, plan->trust->data, plan->trust->len);
    plan->for_guest->failed |= plan->trust->failed;

    buffer_put_str(plan->for_proxy, policy_text);
    buffer_put_str(plan->for_proxy, ceiling_text);
    buffer_put_str(plan->for_proxy,
                   plan->opens_tls && plan->has_rules ? (char *)authority.data : "");
    buffer_put_u32(plan->for_proxy, (uint32_t)strtoul(getenv(API_PORT_VARIABLE) ?: "", NULL, 10));
    buffer_put_u32(plan->for_proxy, plan->is_audited);
    upstream_settings_put(plan->for_proxy, &settings);
    return 0;
}
