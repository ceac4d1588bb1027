/* One task from end to end: get a sandbox, copy in, run, copy out, destroy. */
#pragma once

#include "audit/task.h"
#include "client/sandbox.h"
#include "run/artifacts.h"
#include "run/inputs.h"

/* Gets the task's output as it comes, and then once more with `len` 0. Returning -EPIPE closes that
 * stream on the task; any other failure ends the run. */
typedef int (*run_output_fn)(void *context, enum lane lane, const void *data, size_t len,
                             struct error *err);

struct run {
    struct sandbox_spec sandbox;
    struct task *task; /* whose log the sandbox has, or NULL */
    struct run_request request;
    struct inputs inputs;
    uint64_t timeout_ms;
    uint64_t max_output;
    uint64_t max_artifacts;
    int stdin_fd; /* or -1 */
    int out_fd;   /* the folder for artifacts, or -1 */
    int patch_fd; /* or -1 */
    run_output_fn on_output;
    void *context;
};

#define RUN_DEFAULT                                                                   \
    {                                                                                 \
        .sandbox.limits = LIMITS_DEFAULT, .inputs = INPUTS_NONE, .timeout_ms = 60000, \
        .max_output = 16 * MIB, .max_artifacts = 10000, .stdin_fd = -1, .out_fd = -1, \
        .patch_fd = -1,                                                               \
    }

enum run_phase {
    PHASE_START,
    PHASE_INPUTS,
    PHASE_EXEC,
    PHASE_ARTIFACTS,
    PHASE_TEARDOWN,
    PHASE_COUNT,
};

struct run_report {
    bool ran; /* `result` is valid, even if a later phase failed */
    struct call_result result;
    bool truncated;
    bool artifacts_lost; /* the limit that ended the task took the sandbox with it */
    struct artifacts artifacts;
    struct artifacts changes; /* of which the patch was made */
    struct denials denials;
    unsigned labels;
    struct limits limits;
    bool had_no_disk;
    const char *started_from;
    uint64_t phase_us[PHASE_COUNT];
};

/* As the JSON and the log have them. */
int run_exit_status(const struct call_result *result);
const char *run_ending(const struct call_result *result);

/* Brings out the artifacts and the patch, if they are wanted. */
int run_collect(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                struct error *err);

void run_report_done(struct run_report *report);

/* `sandbox` is the caller's so that its signal handler can reach it. SIGPIPE must be ignored. */
int run_perform(const struct run *run, const struct home *home, struct sandbox *sandbox,
                struct run_report *report, struct error *err);
