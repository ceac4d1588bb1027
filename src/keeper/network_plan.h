/* From a claim's policy to what the guest and the proxy must each be told. */
#pragma once

#include "keeper/secrets_holder.h"

struct network_plan {
    struct buffer *for_guest; /* gets the end of MSG_CLAIM */
    struct buffer *for_proxy; /* gets PROXY_START */
    struct buffer *trust;     /* gets MSG_TRUST, which is also part of the claim */
    const struct secrets_holder *secrets;
    bool may_change;
    bool may_get_rules;
    bool may_seal; /* it has, or may be given, private data that is trusted */
    bool is_audited;

    uint64_t approval_ms;
    bool has_rules;
    bool opens_tls;
};

/* Both are JSON. The ceiling is "" if there is none. */
int network_plan_make(struct network_plan *plan, const char *policy, const char *ceiling,
                      struct error *err);
