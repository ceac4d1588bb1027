/* The tools, as the model is told of them. */
#pragma once

#include "mcp/tool_call.h"

enum tool_traits {
    TOOL_DESTROYS = 1,          /* it may replace or remove something, and so does not only read */
    TOOL_RUNS_PROGRAMS = 2,     /* which can use any network that the sandbox has */
    TOOL_WRITES_TO_OUT = 4,     /* so that it destroys, if there is such a folder */
    TOOL_CHANGES_FILES = 8,     /* or shows that a background command may have */
    TOOL_NEEDS_NO_SANDBOX = 16, /* so none is started for it */
};

struct tool_parameter {
    const char *name, *help;
    bool required;
    enum {
        PARAMETER_TEXT,
        PARAMETER_COUNT,
        PARAMETER_FLAG
    } type;
    const char *choices[5];
};

struct tool {
    const char *name, *title;
    tool_fn run;
    unsigned traits;
    const char *help;
    struct tool_parameter parameters[6];
};

/* `has_network` says whether the sandboxes can reach any host. */
json_t *tools_list(const struct run *run, bool has_network);
/* NULL if there is none of that name. */
const struct tool *tools_find(const char *name);
/* Removes those that are null. Its error is for the model. */
int tools_check_arguments(const struct tool *tool, json_t *arguments, struct error *err);
