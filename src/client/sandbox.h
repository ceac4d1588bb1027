/* A client's hold on one sandbox. These calls block. */
#pragma once

#include "client/denials.h"
#include "client/spec.h"
#include "wire/protocol.h"
#include "wire/session_protocol.h"

struct sandbox {
    int control_fd;
    int monitor_fd; /* if a monitor opened it: closes when the monitor has let go of it */
    char name[SESSION_NAME_DIGITS + 1];    /* empty unless it is a session */
    pid_t keeper;                          /* 0 if the server started it */
    const char *started_from;              /* "pool", "snapshot" or "boot" */
    struct digest_hex image, runtime_copy; /* what it runs on */
    struct limits limits;                  /* the spec's, with a server's defaults */
    bool has_no_disk;                      /* so its files are in its memory */
    const struct home *home;
    uint32_t last_call;
    unsigned labels; /* each call adds these to the keeper's, and each result adds the keeper's to
                        these */
    struct denials denials; /* as of the latest result */
};

#define SANDBOX_NONE                       \
    {                                      \
        .control_fd = -1, .monitor_fd = -1 \
    }

#define SANDBOX_NO_DISK                                                                         \
    "this sandbox keeps its files in memory, where they count against its limit: without root " \
    "and loop devices, a container can have no disk; use gvisor"

/* Takes a sandbox from the server if one runs, or else starts one. Needs sandbox_close() whatever
 * it returns. */
int sandbox_open(struct sandbox *sandbox, const struct home *home, const struct sandbox_spec *spec,
                 struct error *err);

/* For a monitor: what its client learns of a sandbox that is open. */
void sandbox_facts_put(struct buffer *buf, const struct sandbox *sandbox);

/* Destroys the sandbox, unless it is detached. Waits for that, unless the server is there to see
 * to it. */
void sandbox_close(struct sandbox *sandbox);
/* Destroys a session of either lifetime, waits until it has gone, and closes it. */
void sandbox_end(struct sandbox *sandbox);
/* Destroys the sandbox and always waits. Safe in a signal handler. */
void sandbox_abort(const struct sandbox *sandbox);

/* Brings a session's `denials` up to date. If it has gone, they stay as they were. */
void sandbox_fetch_denials(struct sandbox *sandbox);

/* Gives a sandbox that is no session the latest values of its stored secrets, and waits until they
 * are in force or it has gone. Another thread may be making a call. */
int sandbox_set_keyring(int control_fd, struct cursor keyring, struct error *err);

/* As session_mask(), for a sandbox that is no session. */
void sandbox_mask(const struct sandbox *sandbox, const json_t *masks);

struct call_request {
    enum message_type type;
    uint64_t timeout_ms;
    uint64_t out_limit;
    uint64_t err_limit;
    const struct buffer *body; /* or NULL */
};

/* Starts a call. The caller writes to lanes[LANE_IN], and reads the others to their end. A lane
 * that it leaves unread for a while needs a limit that fits in a pipe, or the guest could stall it.
 */
int sandbox_call(struct sandbox *sandbox, const struct call_request *request, int lanes[LANE_COUNT],
                 struct error *err);
/* The latest call's result. It comes once the outward lanes have been read or closed. */
int sandbox_result(struct sandbox *sandbox, struct call_result *ret_result, struct error *err);
