#include "keeper/network_plan.h"

#include "base/io.h"
#include "egress/authority_file.h"
#include "egress/proxy_protocol.h"
#include "egress/upstream.h"
#include "jail/child.h"
#include "policy/decide.h"
#include "wire/control.h"
#include "wire/protocol.h"

/* Programs that bring their own list of authorities take the system's from these. */
static const char *const trust_variables[] = {
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE",  "CURL_CA_BUNDLE", "PIP_CERT",
    "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "DENO_CERT",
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

static void put_placeholders(struct buffer *out, const struct policy *policy, const char *seed)
{
    AUTO_BUFFER struct buffer list = {0};
    uint32_t count = 0;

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

/* `placeholders` is at what put_placeholders() wrote. */
static void put_environment(struct buffer *out, struct cursor *placeholders, bool opens_tls)
{
    AUTO_BUFFER struct buffer list = {0};
    uint32_t count = cursor_u32(placeholders);
    size_t len = cursor_left(placeholders);

    for (size_t i = 0; opens_tls && i < ARRAY_LEN(trust_variables); i++)
        put_variable(&list, &count, trust_variables[i], GUEST_CERTIFICATES);
    if (opens_tls)
        put_variable(&list, &count, GUEST_JAVA_OPTIONS,
                     "-Djavax.net.ssl.trustStore=" GUEST_JAVA_CERTIFICATES);
    buffer_put_u32(out, count);
    buffer_put(out, list.data, list.len);
    buffer_put(out, cursor_take(placeholders, len), len);
    out->failed |= list.failed;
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
    buffer_put_u32(out, (uint32_t)(sizeof(count) + list.len));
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

struct reading {
    const char *policy, *ceiling;
    bool parses;
};

/* Writes: u64 how long an approval may take, u32 whether there are rules, u32 whether the proxy
 * must see inside TLS, str the placeholders' seed or "", u32 a size and the list of private names
 * that has it, and the list of placeholders. */
static int summarize(void *context, struct buffer *summary, struct error *err)
{
    const struct reading *reading = context;
    AUTO_POLICY struct policy policy = {0};
    AUTO_POLICY struct policy ceiling = {0};
    char seed[PLACEHOLDER_SEED_DIGITS + 1] = "";

    int r =
        reading->parses ? load_grant(&policy, reading->policy, &ceiling, reading->ceiling, err) : 0;
    if (r < 0)
        return r;
    if (policy.secret_count > 0 && random_hex(seed, sizeof(seed)) < 0)
        return err_sys(err, "draw the placeholders");
    buffer_put_u64(summary, policy.approval_ms);
    buffer_put_u32(summary, policy.rule_count > 0);
    buffer_put_u32(summary, policy.secret_count > 0 || policy.private.count > 0 ||
                                ceiling.private.count > 0 || policy.cleared.count > 0 ||
                                restricts_requests(&policy) || restricts_requests(&ceiling));
    buffer_put_str(summary, seed);
    put_private_names(summary, *reading->ceiling ? &ceiling : &policy);
    put_placeholders(summary, &policy, seed);
    return summary->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

/* A sandbox that asks for nothing pays for no parsing. A session's policy may come from the API,
 * and so root leaves that to a confined child. Any other is the operator's own. */
static int read_policy(const struct network_plan *plan, const char *policy, const char *ceiling,
                       struct buffer *summary, struct error *err)
{
    struct reading reading = {policy, ceiling, *policy || plan->may_change};
    const struct child_job job = {"the policy's parser", summarize, &reading,
                                  .confinement = &privilege_only_descriptors};

    if (*policy && plan->may_change)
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
    bool reads_requests = cursor_u32(&summary) != 0;
    const char *seed = cursor_str(&summary);
    size_t names_len = cursor_u32(&summary);
    const uint8_t *private_names = cursor_take(&summary, names_len);
    if (summary.failed)
        return err_set(err, -EPROTO, "the policy's parser gave a malformed answer");
    plan->opens_tls = (plan->has_rules || plan->may_change) && (reads_requests || plan->may_seal);
    if (plan->has_rules)
        settings = upstream_settings_from_env();
    r = upstreams_parse(&upstreams, &settings, err);
    if (r < 0)
        return r;
    r = plan->opens_tls ? read_authority(&authority, &certificate, err) : 0;
    if (r < 0)
        return r;

    buffer_put_u32(plan->for_guest, plan->has_rules);
    buffer_put(plan->for_guest, private_names, names_len);
    buffer_put_str(plan->for_guest, certificate);
    put_environment(plan->for_guest, &summary, plan->opens_tls);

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
