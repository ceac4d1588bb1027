/* What surrounds each call of a tool: its sandbox's start, and the notices in its reply. */
#pragma once

#include "mcp/tool_table.h"

#define TOOL_DID_NOT_RUN                                                                        \
    "the sandbox took too long to start, or to finish earlier calls, so this one did not run. " \
    "Call again"

/* Blocks. Any failure is in the result, where the model can read it. */
json_t *tool_use(const struct tool *tool, struct tool_call *call);
