/* A sandbox that lasts as long as one request: its place on the server, and from the keys of the
 * request to its spec. Those keys are a policy file's, and so the options of `cloche run`. */
#pragma once

#include "api/api.h"
#include "client/spec.h"
#include "state/admission.h"
#include "state/live_runs.h"

struct attached {
    struct record record; /* never stored */
    struct place place;
    struct live_run live;
    struct task task;   /* if the record names one */
    struct log own_log; /* if it has no task, and the server keeps logs */
    bool is_mcp;        /* its kind in the log, if that is not "run" */
    json_t *about;      /* more fields for the first entry of its own log, or NULL */
    struct buffer keyring;
    struct sandbox_spec spec; /* points into the rest */
};

#define AUTO_ATTACHED(name) \
    AUTO(attached_done) struct attached name = {.task = TASK_NONE, .own_log.fd = -1}

/* Takes a place and draws an id. This comes first, so that no body is read in vain. */
int attached_admit(struct attached *attached, const struct client *client, struct error *err);
/* Takes out of `order` the keys that it knows, and refuses what the client may not ask for. They
 * are template, isolation, writable, cold, memory, cpus, pids, disk, env, task, secret_values, and
 * a policy's. */
int attached_settle(struct attached *attached, const struct client *client, json_t *order,
                    const char *default_template, struct error *err);
/* Before the sandbox is opened: makes its own log and gives it to the spec, or lets its id lead to
 * its task's. `prompt` may be NULL. Unless the log `is_needed`, the sandbox can do without. */
int attached_begin_log(struct attached *attached, const char *prompt, bool is_needed,
                       struct error *err);
/* Logs its end. `cause` gives way to that of an end from outside. `problem` may be NULL. */
void attached_end_log(struct attached *attached, const char *cause, const char *problem);
void attached_done(struct attached *attached);
