/* The guest's side of inward connections, in a session: to a port, envd or the interpreter.
 *
 * The last two listen on nothing. The agent starts each on first use, and again if it has died, and
 * passes it one socket for each connection. So only the host can reach them.
 */
#pragma once

#include "guest/agent/warm.h"

struct services {
    struct guest *guest;
    struct mux *mux;
    struct warm *warm;
    int fds[SERVICE_PORT];
    pid_t early_envd; /* one that was started before the claim and has not heard of it, or 0 */
};

#define SERVICES_NONE .fds = {-1, -1}

/* Before the claim: starts envd for the `likely` guest, which is a session's with sudo, and has it
 * run a command that does nothing. */
void services_rehearse(struct services *services, const struct guest *likely);
/* Ends such an envd, if there is one, because the claim is for something else. */
void services_dismiss(struct services *services);

/* At the end of a session's claim: starts envd ahead of its first use, or brings the early one up
 * to date. `trust` is the claim's body of MSG_TRUST. */
void services_prepare(struct services *services, struct cursor trust);

/* Passes the body of MSG_TRUST to envd, ahead of any later connection. */
void services_tell_trust(struct services *services, const struct buffer *message);

/* Handles MSG_DIAL. A connection that nothing takes just ends. */
int services_dial(struct services *services, uint32_t id, struct cursor *body, struct error *err);
/* The same before the snapshot, when there is only SERVICE_HEAP. */
int services_dial_heap(struct services *services, uint32_t id, struct cursor *body,
                       struct error *err);
