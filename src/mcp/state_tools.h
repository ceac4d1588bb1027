/* The tools snapshot, rollback and close_sandbox. */
#pragma once

#include "mcp/tool_call.h"

int state_tools_snapshot(struct tool_call *call, struct error *err);
int state_tools_roll_back(struct tool_call *call, struct error *err);
int state_tools_close(struct tool_call *call, struct error *err);
