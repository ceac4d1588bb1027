/* The keeper's side of a session: a sandbox that other processes can find. The keeper listens in
 * the state folder, and takes one request on each connection. A request may come from a process
 * that has been taken over. */
#pragma once

#include "client/ending.h"
#include "keeper/machine.h"
#include "keeper/network.h"
#include "keeper/usage_meter.h"
#include "wire/session_protocol.h"

struct session {
    struct machine *machine;
    struct network *network;
    struct network_order order;
    char *policy;
    struct usage_meter meter;
    struct digest_hex told_trust; /* of the latest MSG_TRUST, or its part of the claim */
    const struct home *home;
    char path[sizeof(SESSION_FOLDER "/") + SESSION_NAME_DIGITS];
    int listen_fd;
    bool parked;
    bool is_cut; /* it is parked with its streams dropped and its network closed */
    bool was_told_to_end;
    size_t dial_streams; /* two for each dial, until the relay says that they have closed */
};

/* `order` is that of the claim. */
int session_open(struct session *session, const char *name, const struct network_order *order,
                 struct error *err);
/* Notes `ending`, unless it was told to end. */
void session_close(struct session *session, enum ending ending);

/* Handles RELAY_DIALS_CLOSED. */
int session_on_dials_closed(struct session *session, struct cursor *body, struct error *err);

/* When `listen_fd` is ready. A failure ends the sandbox. */
int session_serve(struct session *session, struct error *err);
