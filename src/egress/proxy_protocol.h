/* The processes that carry a sandbox's traffic, and the packets between them.
 *
 *     agent ── keeper ── cloche-proxy ── the network
 *                └── cloche-secrets ──┘
 *
 * The proxy parses hostile bytes, so it runs in a jail and its keeper distrusts it. For an attached
 * sandbox the client starts cloche-secrets, which reads its variables, files and commands. For a
 * detached one the keeper does, and passes it the keyring. Either way the keeper sees no value.
 */
#pragma once

#include "policy/policy.h"

#define PROXY_TRUST_FD 3 /* PEM: the authorities that real servers must have */
#define ASKS_MAX 16      /* requests that wait for approvals at once */
#define ASK_SHOWN_BYTES (16 * KIB)

enum proxy_packet {
    /* To the proxy. PROXY_START: str policy, str ceiling or "",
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
    PROXY_ALLOWED,   /* u32 id, str target, str an HTTP request's method and path or "", u32 the
                        labels that it brings */
    PROXY_UNREAD,    /* u32 id; it passes as it is, so none of its requests will be reported */
    /* u32 ticket, str origin, str head, str the SHA-256 of head and body, u64 the body's size, and
     * its start */
    PROXY_ASK,
    PROXY_WITHDRAWN,    /* u32 ticket */
    PROXY_ASK_UNLISTED, /* u32 ticket, str target */

    /* To cloche-secrets from whoever started it, and then from the keeper. The first two are
     * answered with SECRETS_READY, or with SECRETS_FAILED, after which it ends. */
    SECRETS_START,   /* str policy, or "" */
    SECRETS_KEYRING, /* a keyring */
    SECRETS_ATTACH,  /* a socket to a new proxy comes attached */
    /* After a keyring: u32 whether the layout has changed, which closes the proxy's socket, u32
     * whether there are rules, and a str for each secret's name. */
    SECRETS_READY,
    SECRETS_FAILED, /* str why, which never quotes a secret */

    /* Between the proxy and cloche-secrets, which begins with this: str seed, u64 the date of the
     * sandbox's creation; u32 a count of secrets, each str name, str host, u32 signs, u64 lifetime;
     * u32 a count of headers, each str host, str name, str value. */
    SECRETS_LAYOUT,
    /* u32 enum keyring_kind, u32 index in the layout, str a stored value's reference */
    SECRETS_ASK,
    /* u64 the date until which only a keyring can change it, str why there is none or "", str
     * value, str AWS key id, str AWS session token, and a str for each text that is to be masked */
    SECRETS_VALUE,

    SECRETS_SEARCH, /* from the keeper, with the socket of a SESSION_SEARCH attached */
};
