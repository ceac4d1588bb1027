/* One call of a tool. It runs on a thread of its own, while the server reads on. */
#pragma once

#include "client/envd_link.h"
#include "mcp/mcp_session.h"
#include "mcp/reply.h"

#include <stdatomic.h>

struct tool_call {
    struct mcp_session *mcp;
    json_t *arguments; /* as the tool's schema has them */
    int stop_fd;       /* hangs up when it is cancelled, or its time is up */
    int timer_fd;      /* it sets this once it has a sandbox */
    atomic_bool timed_out;
    struct reply reply;
};

/* Its error is for the model, and says what to do next. */
typedef int (*tool_fn)(struct tool_call *call, struct error *err);

/* A request to the sandbox that `stop_fd` interrupts. `body` may be NULL. */
int tool_call_ask(const struct tool_call *call, struct http_link *link,
                  const struct guest_request *request, const struct buffer *body,
                  struct error *err);
int tool_call_log(const struct tool_call *call, const char *event, json_t *fields,
                  struct error *err);
