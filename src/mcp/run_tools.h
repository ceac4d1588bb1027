/* The tools run_code and run_command. */
#pragma once

#include "mcp/tool_call.h"

int running_code(struct tool_call *call, struct error *err);
int running_command(struct tool_call *call, struct error *err);
