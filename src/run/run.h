/* One run from end to end: get a sandbox, copy in, execute, copy out, destroy. */
#pragma once

#include "client/sandbox.h"
#include "run/artifacts.h"
#include "run/order.h"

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
    bool artifacts_lost; /* the limit that ended the command took the sandbox with it */
    struct artifacts artifacts;
    struct artifacts changes; /* of which the patch was made */
    struct denials denials;
    unsigned labels;
    struct limits limits;
    bool had_no_disk;
    const char *started_from;
    uint64_t phase_us[PHASE_COUNT];
    uint64_t phase_began_us;
    uint64_t command_seq; /* of its entry in the log */
};

/* As the JSON and the log have them. */
int run_exit_status(const struct call_result *result);
const char *run_ending(const struct call_result *result);

/* The log that must take every entry, or else the run fails; or NULL. */
struct log *run_log(const struct run *run);
/* As its sandbox's log has it. `code` is what the run returned. */
const char *run_cause_of_end(const struct run_report *report, int code);

/* Brings out the artifacts and the patch, if they are wanted. */
int run_collect(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                struct error *err);

void run_report_done(struct run_report *report);

/* A run takes these steps in order. `sandbox` is the caller's so that its signal handler can reach
 * it. SIGPIPE must be ignored. */

/* Opens the sandbox and sends the inputs. Needs run_end() whatever it returns. */
int run_begin(const struct run *run, const struct home *home, struct sandbox *sandbox,
              struct run_report *report, struct error *err);
/* Starts the command, calls run_confine(), and only then reads its output, result and files. */
int run_execute(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                struct error *err);
void run_end(struct sandbox *sandbox, struct run_report *report);

/* Gives up, for good, all but the open descriptors and the folders for artifacts and the patch. */
int run_confine(const struct run *run, struct error *err);

/* All of a run's steps, for a caller that must keep its privilege. A confined child reads the
 * guest, so the output is lost unless it goes to the log. The caller must have one thread. */
int run_perform(const struct run *run, const struct home *home, struct call_result *ret_result,
                struct error *err);
