/* A monitor keeps the privilege that another process has given up, as OpenSSH's does.
 *
 *     confined process ── link ── cloche-monitor ── a worker for each request that may block
 *
 * It serves the requests of one table (wire/monitor_link.h has their formats), and assumes that its
 * client has been taken over. It serves nobody else, so a client that stalls it harms only itself.
 * It ends when the link closes, and its workers end with it.
 */
#pragma once

#include "client/spec.h"
#include "wire/monitor_link.h"

#define MONITOR_KEPT_FDS 2

struct monitor_call;

struct monitor_rule {
    enum monitor_request type;
    enum {
        MONITOR_INLINE, /* it never waits, and is too frequent to pay for a fork */
        MONITOR_WORKER,
    } place;
    int (*handle)(struct monitor_call *call, struct error *err);
};

/* What the client may ask for. */
struct monitor_grant {
    const struct home *home;
    const struct monitor_rule *rules; /* ends with a rule that has no handler */
    /* The client's sessions and saved folders have names of this prefix and hexadecimal digits. */
    const char *prefix;
    /* For a client with one kind of sandbox: its spec, and the image that this meant at first. */
    const struct sandbox_spec *spec;
    const char *image;
    const void *context;                               /* for the table's own handlers */
    void (*finish)(const struct monitor_grant *grant); /* once the client has gone; or NULL */
    int kept_fds[MONITOR_KEPT_FDS]; /* the monitor closes the caller's others; -1 if unused */
    bool has_tethers;               /* its names may also begin with SESSION_TETHERED */
};

struct monitor_call {
    const struct monitor_grant *grant;
    struct cursor *body;
    int attached_fd; /* or -1 */
    int reply_fd;
    /* For the handler to fill. The call owns them. */
    struct buffer answer;
    int answer_fd;
    bool is_answered;
};

/* Forks a monitor, and returns the client's end of the link. The caller must have one thread. */
int monitor_fork(const struct monitor_grant *grant, pid_t *ret_pid, struct error *err);

/* Calls the rule's handler, and answers on the request's first descriptor. */
void monitor_carry_out(const struct monitor_grant *grant, const struct monitor_rule *rule,
                       struct packet *request);

/* The rest is for handlers. A handler's success is answered when it returns, unless it has called
 * this. */
void monitor_answer(struct monitor_call *call);
void monitor_put_names(struct monitor_call *call, const json_t *names);

/* Each reads a name from the body. One that is not acceptable fails the cursor. */
const char *monitor_take_own_name(struct monitor_call *call);
const char *monitor_take_digest(struct monitor_call *call);
/* Call this after the last field, and before acting on any. */
int monitor_check_end(const struct monitor_call *call, struct error *err);

bool monitor_is_own_name(const struct monitor_grant *grant, const char *name);
bool monitor_is_digest(const char *name);
bool monitor_allows_image(const struct monitor_grant *grant, const char *image);
bool monitor_is_unix_socket(int fd, int type);
