/* From the words after `cloche run` to a task. */
#pragma once

#include "cli/args.h"
#include "sandbox/choice.h"
#include "sandbox/task.h"

struct run_options {
    struct task task;
    bool json;
    const char *isolation;
    struct choice choice; /* what that turned out to mean */
    const char *out_dir;
    const char *code;
    char script[PATH_MAX + 2]; /* `code`, as the guest sees it */
};

#define RUN_OPTIONS_DEFAULT                       \
    {                                             \
        .task = TASK_DEFAULT, .isolation = "auto" \
    }

/* Checks all that can be checked without a sandbox. `json` is set even if this fails. */
int run_options_parse(struct run_options *options, struct args *args, struct error *err);
void run_options_done(struct run_options *options);
