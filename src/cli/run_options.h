/* From the words after `cloche run` to a task. */
#pragma once

#include "cli/policy_options.h"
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
    struct policy_options network;
    char *policy;   /* what that came to, as JSON */
    json_t *texts;  /* the settings from a policy file, to which `task` points */
    uint32_t given; /* a bit for each option on the command line */
};

#define RUN_OPTIONS_DEFAULT                       \
    {                                             \
        .task = TASK_DEFAULT, .isolation = "auto" \
    }

/* Checks all that can be checked without a sandbox. `json` is set even if this fails. */
int run_options_parse(struct run_options *options, struct args *args, struct error *err);
void run_options_done(struct run_options *options);

/* A setting_fn that only checks a policy file's key as `run` would. */
int run_options_check_setting(void *context, const char *key, const json_t *value,
                              struct error *err);
