/* The keeper's side of a session: a sandbox that belongs to no client, and lasts until it is told
 * to end. The keeper listens in the state folder, and takes one request on each connection. */
#pragma once

#include "sandbox/ending.h"
#include "sandbox/machine.h"
#include "sandbox/network.h"

#define SESSION_FOLDER "live"
#define SESSION_NAME_DIGITS 24
/* A session so named is no server's business. It does end with its client, which can make calls
 * too. */
#define SESSION_TIED "tied"

static inline bool session_is_tied(const char *name)
{
    return str_starts(name, SESSION_TIED);
}

enum session_request {
    SESSION_DIAL = 32, /* u32 enum service, u32 port; one end of a stream socket comes attached */
    SESSION_POLICY,    /* str policy, u32 whether it may reach only public addresses */
    SESSION_DENIALS,   /* answered with struct denials */
    SESSION_SAVE,   /* str an empty folder for its memory; it is then parked, unless that fails */
    SESSION_FREEZE, /* parks it, with its processes stopped */
    SESSION_RESUME, /* after either */
    SESSION_END,    /* answered by the connection's closing, once it has gone */
    SESSION_DONE,   /* the answer to the others, or CONTROL_FAILED */
    SESSION_LABELS, /* u32 labels to add; answered with u32, all that it has */
};

struct session {
    struct machine *machine;
    struct network *network;
    struct network_order order;
    char *policy;
    const struct home *home;
    char path[sizeof(SESSION_FOLDER "/") + SESSION_NAME_DIGITS];
    int listen_fd;
    bool is_tied;
    bool parked;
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
