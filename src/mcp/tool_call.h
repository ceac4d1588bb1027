/* One call of a tool. It runs on a thread of its own, while the server reads on. */
#pragma once

#include "client/http_peer.h"
#include "mcp/mcp_sandbox.h"
#include "mcp/reply.h"

/* The official TypeScript client gives up after 60 s. A call is therefore stopped this long after
 * its arrival, however much of that it spent waiting, unless --timeout is longer. */
#define CALL_PATIENCE_MS 50000

struct tool_call {
    struct mcp_sandbox *box;
    json_t *arguments;     /* as the tool's schema has them */
    int stop_fd;           /* hangs up when it is cancelled */
    uint64_t due_ms;       /* by CALL_PATIENCE_MS, or NO_DEADLINE */
    uint64_t began_ms;     /* when it had its sandbox, from which --timeout counts */
    bool is_starting;      /* its sandbox. Other threads may read this atomically */
    struct http_peer peer; /* the sandbox, until the call is cancelled or its time is up */
    struct reply reply;
    json_t *masks;             /* for its entries, once it has its sandbox; see client/masking.h */
    struct mcp_command logged; /* if the tool leaves it open, tool_use() gives it its result */
};

/* Its error is for the model, and says what to do next. */
typedef int (*tool_fn)(struct tool_call *call, struct error *err);
