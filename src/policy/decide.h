/* Every decision on a sandbox's traffic, as pure functions. The proxy and `cloche policy check`
 * both use these, in this order: the target, each address that it resolves to, each HTTP request.
 */
#pragma once

#include "policy/labels.h"
#include "policy/policy.h"

/* A sandbox's own policy, and the operator's ceiling over it. Both must allow. */
struct grant {
    const struct policy *policy;
    const struct policy *ceiling; /* or NULL */
    bool is_approved;             /* a person has allowed this connection, which no rule does */
};

struct decision {
    bool allowed;
    const struct rule *rule; /* of the sandbox's policy, if it is allowed */
    bool by_request;         /* only some HTTP requests are allowed, so each must be seen */
    bool asks;               /* this request must wait for an approval */
    char reason[400];        /* of a denial */
    char flag[400];          /* the option that would allow it, or empty if none would */
};

/* Refuses a policy whose pins would widen its ceiling. */
int grant_check(const struct grant *grant, struct error *err);
const struct pin *grant_find_pin(const struct grant *grant, const struct host *host);

/* Before any lookup. With a `request`, also decides that. */
struct decision decide_target(const struct grant *grant, const struct target *target,
                              const struct http_request_line *request);

/* For a target that decide_target() has denied: whether a person could allow it. If not, the reason
 * is the one to give. */
struct decision decide_unlisted(const struct grant *grant, const struct target *target);
/* ADDRESS_PUBLIC for a name, unless it is a cloud's name for its metadata. */
enum address_class host_classify(const struct host *host);

/* For an allowed target. `own` says that the address is one of this host's, and so private. */
struct decision decide_address(const struct grant *grant, const struct target *target,
                               const struct address *address, bool own);

/* For a sandbox that has taken in `labels`, at any time in a connection's life. */
struct decision decide_labels(const struct grant *grant, const struct target *target,
                              unsigned labels);
/* What the target's responses are. */
unsigned grant_labels_of(const struct grant *grant, const struct target *target);

struct decision deny(const char *format, ...) PRINTF_LIKE(1, 2);
