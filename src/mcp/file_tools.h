/* The tools read_file and write_file. */
#pragma once

#include "mcp/tool_call.h"

int files_read(struct use *use, struct error *err);
int files_write(struct use *use, struct error *err);
