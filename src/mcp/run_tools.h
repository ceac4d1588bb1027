/* The tools that run code and commands, in the foreground and in the background. */
#pragma once

#include "mcp/tool_call.h"

int run_tools_code(struct tool_call *call, struct error *err);
int run_tools_command(struct tool_call *call, struct error *err);

int run_tools_start(struct tool_call *call, struct error *err);
int run_tools_poll(struct tool_call *call, struct error *err);
int run_tools_stop(struct tool_call *call, struct error *err);
