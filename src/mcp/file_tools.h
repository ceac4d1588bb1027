/* The tools read_file and write_file. */
#pragma once

#include "mcp/tool_call.h"

int files_read(struct tool_call *call, struct error *err);
int files_write(struct tool_call *call, struct error *err);
