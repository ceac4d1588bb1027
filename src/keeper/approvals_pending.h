/* The keeper's side of HTTP requests that wait for an approval. It asks in the sandbox's log,
 * watches that, and answers the proxy. */
#pragma once

#include "egress/proxy_protocol.h"
#include "keeper/approvals_unlisted.h"

/* All zero holds none. */
struct approvals_pending {
    uint64_t timeout_ms;
    struct pending_request {
        uint32_t ticket;
        json_t *action; /* NULL if the place is free */
        struct digest_hex digest;
        struct approval approval;
    } requests[ASKS_MAX];
};

void approvals_pending_add(struct approvals_pending *pending, const struct asker *asker,
                           struct cursor *question);
void approvals_pending_withdraw(struct approvals_pending *pending, uint32_t ticket);
void approvals_pending_clear(struct approvals_pending *pending);

/* Returns the time by which to come back. */
uint64_t approvals_pending_advance(struct approvals_pending *pending, const struct asker *asker);
