/* The tools, as the model is told of them. */
#pragma once

#include "mcp/tool_call.h"

struct tool;

json_t *tools_list(void);
json_t *tools_instructions(const struct run *run);
/* NULL if there is none of that name. */
const struct tool *tools_find(const char *name);

/* Blocks. Any failure is in the result, where the model can read it. */
json_t *tools_use(const struct tool *tool, struct tool_call *call);
