/* The keeper's side of requests that wait for an approval. It asks in the task's log, watches that,
 * and answers the proxy. */
#pragma once

#include "audit/approvals.h"
#include "egress/proxy_protocol.h"

/* All zero holds none. */
struct held {
    uint64_t timeout_ms;
    struct held_request {
        uint32_t ticket;
        json_t *action; /* NULL if the place is free */
        struct digest_hex digest;
        struct approval approval;
    } requests[ASKS_MAX];
};

/* `journal` is NULL if the sandbox has no task. */
void held_add(struct held *held, struct journal *journal, int proxy_fd, struct cursor *question);
void held_withdraw(struct held *held, uint32_t ticket);
void held_clear(struct held *held);

/* Returns the time by which to come back. */
uint64_t held_advance(struct held *held, struct journal *journal, int proxy_fd);
