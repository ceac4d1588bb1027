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
};

#define SERVICES_NONE .fds = {-1, -1}

/* Starts envd ahead of its first use. */
void services_prepare(struct services *services);

/* Passes the body of MSG_TRUST to envd, ahead of any later connection. */
void services_tell_trust(struct services *services, const struct buffer *message);

/* Handles MSG_DIAL. A connection that nothing takes just ends. */
int services_dial(struct services *services, uint32_t id, struct cursor *body, struct error *err);
