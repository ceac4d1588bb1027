/* Writes the keeper's network decisions into a sandbox's log, each once.
 *
 * In an own log, a connection whose first HTTP request is allowed has only that request's entry. So
 * the connection's own waits a moment, until the proxy says what it carries.
 */
#pragma once

#include "audit/log_budget.h"
#include "policy/target.h"

#define NETWORK_LOG_UNREAD_MAX 64

/* All zero is a new one. Only network_log_allowance() needs a `log` that is not NULL. */
struct network_log {
    struct log_budget budget;
    json_t *masks, *host_masks; /* see client/masking.h */
    struct unread_connection {
        uint32_t id;
        unsigned labels;
        struct target_text target;
        uint64_t since_ms;
    } unread[NETWORK_LOG_UNREAD_MAX]; /* the oldest first */
    size_t unread_count;
};

struct allowance {
    uint32_t connection;
    const char *target;
    const char *request; /* its method and path, or "" for the connection itself */
    unsigned labels;
};

void network_log_done(struct network_log *entries);

/* Keeps a variable's value out of later entries. */
void network_log_mask(struct network_log *entries, const char *value, const char *name);
/* The same for each that the body of a SESSION_MASKS has. */
int network_log_take_masks(struct network_log *entries, struct cursor *body, struct error *err);

/* A denial lets nothing pass, so even a task's log can do with a count of them. */
void network_log_denial(struct network_log *entries, struct log *log, const char *target,
                        const char *reason);
/* Fails only for a task's log, and the network must then close. */
int network_log_allowance(struct network_log *entries, struct log *log,
                          const struct allowance *allowance, struct error *err);
/* No request of this connection's will be reported. */
void network_log_unread(struct network_log *entries, struct log *log, uint32_t connection);

/* As those of audit/log_budget.h. */
uint64_t network_log_advance(struct network_log *entries, struct log *log);
void network_log_flush(struct network_log *entries, struct log *log, bool is_last);
