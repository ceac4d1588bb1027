#include "egress/proxy_protocol.h"

struct placeholder placeholder_of(const struct policy *policy, const struct secret *secret,
                                  const char *seed)
{
    struct placeholder placeholder;
    unsigned first = 0;

    while (!str_equal(policy->secrets[first].name, secret->name))
        first++;
    snprintf(placeholder.text, sizeof(placeholder.text), "cloche-placeholder-%02u-%.*s",
             first % POLICY_MAX_SECRETS, PLACEHOLDER_SEED_DIGITS, seed);
    return placeholder;
}
