/* What one run is to do. */
#pragma once

#include "audit/task.h"
#include "run/baseline.h"
#include "run/deputy.h"
#include "run/inputs.h"
#include "run/patch.h"

#define RUN_MAX_TIMEOUT_MS (UINT64_C(365) * 24 * 3600 * 1000)

/* Gets the command's output as it comes, and then once more with `len` 0. Returning -EPIPE closes
 * that stream on the command; any other failure ends the run. */
typedef int (*run_output_fn)(void *context, enum lane lane, const void *data, size_t len,
                             struct error *err);

struct remote_facts;
struct run_report;
struct sandbox;

struct run {
    struct sandbox_spec sandbox;
    struct task *task;                 /* whose log the sandbox has, or NULL */
    const struct remote_facts *remote; /* if its sandboxes are on another host; or NULL */
    struct run_request request;
    struct inputs inputs;
    uint64_t timeout_ms;
    uint64_t max_output;
    uint64_t max_artifacts;
    bool tells_questions; /* on standard error, as its connections begin to wait for a person */
    bool omits_digests;   /* of the artifacts, unless its log needs them */
    int stdin_fd;         /* or -1 */
    int out_fd;           /* the folder for artifacts, or -1 */
    int patch_fd;         /* or -1; it needs the next two, and a session has only those */
    const struct patch *patch;
    const struct deputy *deputy;
    /* For a session. */
    struct baseline *baseline;
    int store_fd;                      /* a folder for the work so far, if that is saved; or -1 */
    const char *out_path, *patch_path; /* as the user gave them */
    /* For the API, which has no folders. The functions may be NULL. */
    bool is_confined; /* already, and so run_confine() does nothing */
    json_t *about;    /* more fields of its "sandbox" entry in a task, or NULL */
    bool logs_all;    /* as in a task, although the sandbox's log is its own */
    int (*on_open)(void *context, struct sandbox *sandbox, struct error *err);
    /* Brings out the files, in place of `out_fd`. */
    int (*collect)(void *context, struct sandbox *sandbox, struct run_report *report,
                   struct error *err);
    run_output_fn on_output;
    void *context; /* for all three */
};

#define RUN_DEFAULT                                                                   \
    {                                                                                 \
        .sandbox.limits = LIMITS_DEFAULT, .inputs = INPUTS_NONE, .timeout_ms = 60000, \
        .max_output = 16 * MIB, .max_artifacts = 10000, .stdin_fd = -1, .out_fd = -1, \
        .patch_fd = -1, .store_fd = -1,                                               \
    }
