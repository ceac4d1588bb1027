/* Where the entries of one MCP sandbox go. Any thread may add to it.
 *
 * If the user has asked for a task, a receipt or a prompt, all the sandboxes share the task's log,
 * which must take each entry or the call fails. Otherwise each has a log of its own, which refuses
 * nothing.
 *
 * A server on another host keeps either kind itself. Each of its sandboxes begins and ends as one
 * with its own log does.
 */
#pragma once

#include "run/order.h"

#include <pthread.h>

struct mcp_log {
    const struct home *home;
    bool is_own;
    json_t *masks; /* see client/masking.h */
    pthread_mutex_t lock;
    /* The task's, or the own one for the keeper. Its `sandbox` is the id in either case. */
    struct log log;
    bool is_live; /* it has begun, and has no end yet */
};

/* A command that has no result yet. All zero is none. */
struct mcp_command {
    bool is_open;
    json_t *mark;
    uint64_t began_ms;
};

/* Before the process is confined. Needs mcp_log_done() whatever it returns. */
int mcp_log_init(struct mcp_log *log, const struct home *home, const struct run *run,
                 struct error *err);
void mcp_log_done(struct mcp_log *log);

/* Makes an own log under a new id, with a "sandbox" entry of `fields`, which it releases. If that
 * cannot be done it says so, and the sandbox goes without. */
void mcp_log_begin_own(struct mcp_log *log, unsigned labels, json_t *fields);
/* The same on another host, where the sandbox also takes its place. */
int mcp_log_begin_remote(struct mcp_log *log, const char *name, unsigned labels, struct error *err);
/* Whether its entries end up in a task's log, here or on another host. */
bool mcp_log_is_in_task(const struct mcp_log *log);
/* Repeats in an own log the "input" entries of `source`, where the deputy has listed them. */
void mcp_log_copy_inputs(struct mcp_log *log, struct log *source);
/* Does nothing unless it is live. */
int mcp_log_end(struct mcp_log *log, const char *change, const char *cause, struct error *err);

/* Gives what the task holds. An own log adds no labels. */
int mcp_log_read_labels(struct mcp_log *log, unsigned *ret_labels, struct error *err);

/* These release `fields`. */
int mcp_log_add(struct mcp_log *log, const char *event, unsigned labels, json_t *fields,
                struct error *err);
int mcp_log_command(struct mcp_log *log, json_t *fields, struct mcp_command *ret_command,
                    struct error *err);
/* Does nothing unless the command is open. A task's next entry meets the same fault as this. */
void mcp_log_result(struct mcp_log *log, struct mcp_command *command, json_t *fields);
