/* What `run`, `mcp` and `replay` do around their sandbox: check the host, choose the tier, join or
 * begin a task, and sign its receipt. */
#pragma once

#include "cli/run_options.h"

struct setting {
    struct home home;
    struct task task;
    bool is_own; /* the task was stored only so that approvers could find it */
};

#define AUTO_SETTING(name) \
    AUTO(setting_done) struct setting name = {.home.fd = -1, .task = TASK_NONE}

/* Completes `options->task`. It has a log only if something will read that. */
int setting_begin(struct setting *setting, struct run_options *options, struct error *err);
/* Writes the receipt, even after a failure. Returns `result`, or else its own failure. */
int setting_end(struct setting *setting, const struct run_options *options, int result,
                struct error *err);
void setting_done(struct setting *setting);
