/* The sandboxes behind one `cloche mcp`, by name. These functions are for the main thread. */
#pragma once

#include "mcp/mcp_sandbox.h"

#define SANDBOXES_MAX 8
#define SANDBOX_DEFAULT "default"

struct mcp_session {
    struct mcp_common common;
    /* The first is the default one. Of the others, one with no name is free. */
    struct mcp_sandbox boxes[SANDBOXES_MAX];
    size_t box_count; /* that have been initialised */
};

/* Before the process is confined. Needs mcp_session_done() whatever it returns. */
int mcp_session_init(struct mcp_session *mcp, const struct home *home, const struct run *run,
                     struct error *err);
void mcp_session_done(struct mcp_session *mcp);

/* Finds the sandbox that a call's argument names, or reserves a place for it. `name` may be NULL.
 * Its errors are for the model. */
int mcp_session_find(struct mcp_session *mcp, const json_t *name, struct mcp_sandbox **ret,
                     struct error *err);
/* For one that no call is using or awaiting: frees its place, if it holds nothing. */
void mcp_session_let_go(struct mcp_session *mcp, struct mcp_sandbox *box);

/* At the end: closes every sandbox's network, and saves its results for the last time. */
int mcp_session_collect(struct mcp_session *mcp, struct run_report *report, struct error *err);
