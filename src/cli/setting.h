/* What `run`, `mcp` and `replay` do around their sandbox: check the host, choose the tier, join or
 * begin a task, and sign its receipt. */
#pragma once

#include "cli/run_options.h"
#include "client/remote_sandbox.h"
#include "run/patch_files.h"

struct setting {
    struct home home;
    struct task task;
    struct patch patch;
    struct deputy deputy;
    struct remote_facts remote;
    /* For a session. */
    struct patch_files patch_files;
    struct baseline baseline;
    struct scratch store;
    bool has_begun;    /* in the deputy: a sandbox has been started */
    int earlier_patch; /* and the number that an earlier session's patch got */
    const struct run_options *options;
    bool is_own;   /* the task was stored only so that others could find its log */
    int expiry_fd; /* see task_let_expire(); or -1 */
    bool sweeps; /* the keeper is our child, so what it leaves if it is killed is ours to remove */
};

#define AUTO_SETTING(name)                                  \
    AUTO(setting_done)                                      \
    struct setting name = {.home.fd = -1,                   \
                           .task = TASK_NONE,               \
                           .patch = PATCH_NONE,             \
                           .patch_files = PATCH_FILES_NONE, \
                           .baseline = BASELINE_NONE,       \
                           .store.fd = -1,                  \
                           .expiry_fd = -1}

/* Completes `options->run`. It has a log only if something will read that. */
int setting_begin(struct setting *setting, struct run_options *options, struct error *err);
/* Starts a deputy, if anything that is left to do needs privilege. A run calls this once its
 * sandbox is open and before it confines itself. For a session, setting_begin() has done it. */
int setting_delegate(struct setting *setting, const struct sandbox *sandbox, struct error *err);
/* Writes the receipt, even after a failure. Returns `result`, or else its own failure. */
int setting_end(struct setting *setting, const struct run_options *options, int result,
                struct error *err);
void setting_done(struct setting *setting);
