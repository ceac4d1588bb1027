/* The tools run_code and run_command. */
#pragma once

#include "mcp/tool_call.h"

int running_code(struct use *use, struct error *err);
int running_command(struct use *use, struct error *err);
