/* From the words after `cloche run` to a run. */
#pragma once

#include "cli/policy_options.h"
#include "run/choice.h"
#include "run/run.h"

struct run_options {
    struct run run;
    bool json;
    const char *isolation;
    struct choice choice; /* what that turned out to mean */
    const char *out_dir, *patch;
    const char *code;
    char script[PATH_MAX + 2]; /* `code`, as the guest sees it */
    struct policy_options network;
    struct policy policy; /* what that came to */
    char *policy_text;
    struct buffer keyring;
    json_t *texts; /* the settings from a policy file, to which `run` points */
    const char *task_id, *prompt, *receipt;
    bool chose_max_output; /* so that output which is cut there is no surprise */
    bool needs_log;        /* even with no task or receipt */
    bool is_session;       /* for `cloche mcp`, which has no command, and not every option */
    uint64_t given;        /* a bit for each option on the command line */
};

#define RUN_OPTIONS_DEFAULT                     \
    {                                           \
        .run = RUN_DEFAULT, .isolation = "auto" \
    }

/* Checks all that can be checked without a sandbox. `json` is set even if this fails. */
int run_options_parse(struct run_options *options, struct args *args, struct error *err);
/* After `policy` has been changed. */
int run_options_apply_policy(struct run_options *options, struct error *err);
void run_options_done(struct run_options *options);

/* A setting_fn that only checks a policy file's key as `run` would. */
int run_options_check_setting(void *context, const char *key, const json_t *value,
                              struct error *err);
