/* The tools read_file, write_file, edit_file and export_file. */
#pragma once

#include "mcp/tool_call.h"

int file_tools_read(struct tool_call *call, struct error *err);
int file_tools_write(struct tool_call *call, struct error *err);
int file_tools_edit(struct tool_call *call, struct error *err);
int file_tools_export(struct tool_call *call, struct error *err);
