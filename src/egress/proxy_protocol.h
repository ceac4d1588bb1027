/* The processes that carry a sandbox's traffic, and the packets between them.
 *
 *     agent ── keeper ── cloche-proxy ── the network
 *                             └── cloche-secrets
 *
 * The proxy parses hostile bytes, so it runs in a jail and its keeper distrusts it. cloche-secrets
 * is started by the client, whose variables, files and commands it reads. So a secret passes
 * through neither the server nor the keeper.
 */
#pragma once

#include "policy/policy.h"

#define PROXY_TRUST_FD 3 /* PEM: the authorities that real servers must have */
#define PLACEHOLDER_SEED_DIGITS 32
#define ASKS_MAX 16 /* requests that wait for approvals at once */
#define ASK_SHOWN_BYTES (16 * KIB)

enum proxy_packet {
    /* To the proxy. PROXY_START: str policy, str ceiling or "", str seed,
     * str authority, u32 the port of our own API, u32 whether to report what is allowed, struct
     * upstream_settings. The labels page's descriptors come attached, and then the socket of
     * cloche-secrets, if any.
     */
    PROXY_START = 1,
    PROXY_CONNECT, /* u32 id, str host, u32 port; the guest's side comes attached */
    PROXY_ANSWER,  /* u32 ticket, u32 whether it is approved, str reason */

    /* From the proxy. */
    PROXY_VERDICT,   /* u32 id, u32 whether it is accepted */
    PROXY_DELIVERED, /* u32 id; none of what the guest sent is still on its way */
    PROXY_DENIED,    /* str target, str reason, str flag */
    PROXY_ALLOWED,   /* str target, str an HTTP request's method and path or "", u32 the labels that
                        it brings */
    /* u32 ticket, str origin, str head, str the SHA-256 of head and body, u64 the body's size, and
     * its start */
    PROXY_ASK,
    PROXY_WITHDRAWN, /* u32 ticket */

    /* To cloche-secrets, which answers each with one of the last two. */
    SECRETS_START,  /* str policy; the answer is empty */
    SECRETS_ASK,    /* u32 index in the policy */
    SECRETS_VALUE,  /* str value, str AWS key id, str AWS session token */
    SECRETS_FAILED, /* str why, which never quotes a secret */
};

struct placeholder {
    char text[sizeof("cloche-placeholder-00-") + PLACEHOLDER_SEED_DIGITS];
};

/* What the guest has in a secret's place. Secrets of one name share it. */
struct placeholder placeholder_of(const struct policy *policy, const struct secret *secret,
                                  const char *seed);
