/* The keeper's side of a session: a sandbox that belongs to no client, and lasts until it is told
 * to end. The keeper listens in the state folder, and takes one request on each connection. */
#pragma once

#include "client/ending.h"
#include "keeper/machine.h"
#include "keeper/network.h"
#include "wire/session_protocol.h"

struct session {
    struct machine *machine;
    struct network *network;
    struct network_order order;
    char *policy;
    const struct home *home;
    char path[sizeof(SESSION_FOLDER "/") + SESSION_NAME_DIGITS];
    int listen_fd;
    bool is_attached;
    bool parked;
    bool is_cut; /* it is parked with its streams dropped and its network closed */
    bool was_told_to_end;
    uint32_t last_dial;
};

/* `order` is that of the claim. */
int session_open(struct session *session, const char *name, const struct network_order *order,
                 struct error *err);
/* Notes `ending`, unless it was told to end. */
void session_close(struct session *session, enum ending ending);

/* When `listen_fd` is ready. A failure ends the sandbox. */
int session_serve(struct session *session, struct error *err);
