#include "keeper/network_plan.h"

#include "base/io.h"
#include "egress/authority_file.h"
#include "egress/proxy_protocol.h"
#include "egress/upstream.h"
#include "policy/decide.h"
#include "wire/control.h"
#include "wire/protocol.h"

/* Programs that bring their own list of authorities take the system's from these. */
static const char *const trust_variables[] = {
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "PIP_CERT",      "AWS_CA_BUNDLE",      "NODE_EXTRA_CA_CERTS",
};

static bool restricts_requests(const struct policy *policy)
{
    for (size_t i = 0; i < policy->rule_count; i++) {
        if (rule_restricts_requests(&policy->rules[i]))
            return true;
    }
    return false;
}

static void put_variable(struct buffer *list, uint32_t *count, const char *name, const char *value)
{
    buffer_put_u32(list, (uint32_t)(strlen(name) + strlen(value) + sizeof("=")));
    buffer_printf(list, "%s=%s%c", name, value, '\0');
    ++*count;
}

static void put_environment(struct buffer *out, const struct policy *policy, const char *seed,
                            bool opens_tls)
{
    AUTO_BUFFER struct buffer list = {0};
    uint32_t count = 0;

    for (size_t i = 0; opens_tls && i < ARRAY_LEN(trust_variables); i++)
        put_variable(&list, &count, trust_variables[i], GUEST_CERTIFICATES);
    for (const struct secret *secret = policy->secrets;
         secret < policy->secrets + policy->secret_count; secret++) {
        struct placeholder placeholder = placeholder_of(policy, secret, seed);
        put_variable(&list, &count, secret->name, placeholder.text);
        if (secret->signs)
            put_variable(&list, &count, "AWS_SECRET_ACCESS_KEY", placeholder.text);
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
    return grant_check(&(struct grant){policy, *ceiling_text ? ceiling : NULL}, err);
}

int network_plan_make(struct network_plan *plan, const char *policy_text, const char *ceiling_text,
                      struct error *err)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_POLICY struct policy ceiling = {0};
    AUTO_BUFFER struct buffer authority = {0};
    struct upstream_settings settings = {"", "", ""};
    char seed[PLACEHOLDER_SEED_DIGITS + 1] = "";
    const char *certificate = "";
    struct upstreams upstreams;

    /* A sandbox that asks for nothing pays for no parsing. */
    if (*policy_text || plan->may_change) {
        int r = load_grant(&policy, policy_text, &ceiling, ceiling_text, err);
        if (r < 0)
            return r;
    }
    plan->approval_ms = policy.approval_ms;
    plan->has_rules = policy.rule_count > 0;
    plan->opens_tls = (plan->has_rules || plan->may_change) &&
                      (policy.secret_count > 0 || plan->may_seal || policy.private.count > 0 ||
                       ceiling.private.count > 0 || policy.cleared.count > 0 ||
                       restricts_requests(&policy) || restricts_requests(&ceiling));
    if (plan->has_rules)
        settings = upstream_settings_from_env();
    int r = upstreams_parse(&upstreams, &settings, err);
    if (r < 0)
        return r;
    r = plan->opens_tls ? read_authority(&authority, &certificate, err) : 0;
    if (r < 0)
        return r;
    if (policy.secret_count > 0 && random_hex(seed, sizeof(seed)) < 0)
        return err_sys(err, "draw the placeholders");

    buffer_put_u32(plan->for_guest, plan->has_rules);
    buffer_put_str(plan->for_guest, certificate);
    put_environment(plan->for_guest, &policy, seed, plan->opens_tls);

    buffer_put_str(plan->for_proxy, policy_text);
    buffer_put_str(plan->for_proxy, ceiling_text);
    buffer_put_str(plan->for_proxy, seed);
    buffer_put_str(plan->for_proxy,
                   plan->opens_tls && plan->has_rules ? (char *)authority.data : "");
    buffer_put_u32(plan->for_proxy, (uint32_t)strtoul(getenv(API_PORT_VARIABLE) ?: "", NULL, 10));
    buffer_put_u32(plan->for_proxy, plan->is_audited);
    upstream_settings_put(plan->for_proxy, &settings);
    return 0;
}
