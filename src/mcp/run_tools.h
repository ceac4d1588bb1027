/* The tools run_code and run_command. */
#pragma once

#include "mcp/tool_call.h"

int run_tools_code(struct tool_call *call, struct error *err);
int run_tools_command(struct tool_call *call, struct error *err);
