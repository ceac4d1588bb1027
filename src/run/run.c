#include "run/run.h"

#include "audit/budget.h"
#include "audit/labels_xattr.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "client/log_entries.h"
#include "run/host_mounts.h"
#include "run/patch.h"
#include "run/rerun.h"
#include "run/transfer.h"

#include <signal.h>

#define CHUNK_BYTES (64 * KIB)

struct pump {
    const struct run *run;
    int *lanes;
    uint64_t output_left[LANE_COUNT];
    bool truncated;
    struct digest digests[LANE_COUNT]; /* of what has passed, if there is a log */
    uint8_t input[CHUNK_BYTES];
    size_t input_start, input_end; /* read from standard input, not yet taken by the task */
};

static void note(struct pump *pump, enum lane lane, const void *data, ssize_t len)
{
    if (pump->run->task && len > 0)
        digest_add(&pump->digests[lane], data, (size_t)len);
}

static void move_input(struct pump *pump)
{
    ssize_t n;

    if (pump->input_start == pump->input_end) {
        n = read(pump->run->stdin_fd, pump->input, sizeof(pump->input));
        pump->input_start = 0;
        pump->input_end = (size_t)MAX(n, 0);
    } else {
        n = write(pump->lanes[LANE_IN], pump->input + pump->input_start,
                  pump->input_end - pump->input_start);
        note(pump, LANE_IN, pump->input + pump->input_start, n);
        pump->input_start += (size_t)MAX(n, 0);
    }
    if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR))
        close_fd(&pump->lanes[LANE_IN]);
}

static int move_output(struct pump *pump, enum lane lane, struct error *err)
{
    const struct run *run = pump->run;
    uint8_t chunk[CHUNK_BYTES];

    ssize_t n = TEMP_FAILURE_RETRY(read(pump->lanes[lane], chunk, sizeof(chunk)));
    if (n < 0)
        return err_sys(err, "read the task's output");

    size_t len = MIN((size_t)n, pump->output_left[lane]);
    note(pump, lane, chunk, (ssize_t)len);
    pump->output_left[lane] -= len;
    pump->truncated |= len < (size_t)n;
    int r = len > 0 || n == 0 ? run->on_output(run->context, lane, chunk, len, err) : 0;
    if (n == 0 || r == -EPIPE)
        close_fd(&pump->lanes[lane]);
    return r == -EPIPE ? 0 : r;
}

static int pump_streams(struct pump *pump, struct error *err)
{
    int *lanes = pump->lanes;

    if (pump->run->stdin_fd < 0)
        close_fd(&lanes[LANE_IN]);
    else if (set_nonblocking(lanes[LANE_IN]) < 0)
        return err_sys(err, "open the task's input");

    while (lanes[LANE_OUT] >= 0 || lanes[LANE_ERR] >= 0 || lanes[LANE_IN] >= 0) {
        bool sending = pump->input_start < pump->input_end;
        struct pollfd fds[] = {
            [LANE_IN] = {lanes[LANE_IN], sending ? POLLOUT : 0, 0},
            [LANE_OUT] = {lanes[LANE_OUT], POLLIN, 0},
            [LANE_ERR] = {lanes[LANE_ERR], POLLIN, 0},
            [LANE_COUNT] = {sending || lanes[LANE_IN] < 0 ? -1 : pump->run->stdin_fd, POLLIN, 0},
        };
        if (poll(fds, ARRAY_LEN(fds), -1) < 0 && errno != EINTR)
            return err_sys(err, "wait for the task");

        if (fds[LANE_IN].revents & POLLERR) /* the task has ended, or closed its input */
            close_fd(&lanes[LANE_IN]);
        else if (fds[LANE_IN].revents || fds[LANE_COUNT].revents)
            move_input(pump);
        for (enum lane lane = LANE_OUT; lane < LANE_COUNT; lane++) {
            int r = fds[lane].revents ? move_output(pump, lane, err) : 0;
            if (r < 0)
                return r;
        }
    }
    return 0;
}

/* Whether it will have anything in it cannot be known. A terminal is the user, and /dev/null is
 * nothing. */
static unsigned stdin_labels(const struct run *run)
{
    unsigned said = inputs_labels_of(&run->inputs, "-");
    struct stat info;

    if (fstat(run->stdin_fd, &info) < 0 || S_ISCHR(info.st_mode) || run->inputs.script_is_stdin)
        return said & LABEL_PRIVATE;
    return said | (S_ISREG(info.st_mode) ? labels_xattr_read(run->stdin_fd) : 0);
}

static int log_result(struct pump *pump, const struct run_report *report, unsigned labels,
                      struct error *err)
{
    struct log *log = pump->run->sandbox.log;
    struct digest *input = &pump->digests[LANE_IN];
    int r = 0;

    if (input->size > 0) {
        struct digest_hex sum = digest_finish(input);
        r = log_add(log, "input", 0,
                    log_entry_file("-", input->size, &sum, stdin_labels(pump->run)), err);
    }
    return r
               ?: log_add(log, "result", labels,
                          json_pack("{s:i, s:s, s:o, s:o}", "exit_code",
                                    run_exit_status(&report->result), "ended_by",
                                    run_ending(&report->result), "stdout",
                                    log_entry_bytes(&pump->digests[LANE_OUT]), "stderr",
                                    log_entry_bytes(&pump->digests[LANE_ERR])),
                          err);
}

static int execute(const struct run *run, const struct buffer *body, struct sandbox *sandbox,
                   struct run_report *report, struct error *err)
{
    /* One byte past the limit shows whether anything was cut. */
    uint64_t limit = run->max_output + 1;
    struct call_request request = {MSG_RUN, run->timeout_ms, limit, limit, body};
    AUTO_LANES(lanes);
    struct pump pump;

    /* Member by member: an initialiser would touch every page of the buffer. */
    pump.run = run;
    pump.lanes = lanes;
    pump.output_left[LANE_OUT] = pump.output_left[LANE_ERR] = run->max_output;
    pump.truncated = false;
    pump.input_start = pump.input_end = 0;
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        digest_init(&pump.digests[lane]);

    sandbox->labels |= stdin_labels(run);
    int r = run->task ? log_add(run->sandbox.log, "command", sandbox->labels,
                                rerun_describe(run, sandbox->labels), err)
                      : 0;
    if (r == 0 && run->out_fd >= 0 && sandbox->labels & LABEL_PRIVATE)
        r = labels_xattr_check_folder(run->out_fd, err);
    if (r == 0)
        r = sandbox_call(sandbox, &request, lanes, err);
    if (r == 0)
        r = pump_streams(&pump, err);
    if (r == 0)
        r = sandbox_result(sandbox, &report->result, err);
    report->ran = r == 0;
    report->truncated = pump.truncated;
    return r == 0 && run->task ? log_result(&pump, report, sandbox->labels, err) : r;
}

int run_collect(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                struct error *err)
{
    int r = run->out_fd < 0 ? 0
                            : transfer_artifacts(sandbox, run->max_artifacts, run->out_fd,
                                                 &report->artifacts, run->sandbox.log, err);
    if (r == 0 && run->patch_fd >= 0)
        r = patch_collect(sandbox, run->sandbox.log, &run->inputs, run->max_artifacts,
                          run->patch_fd, &report->changes, err);
    bool ended_by_limit = report->result.outcome >= OUTCOME_MEMORY;

    report->artifacts_lost = ended_by_limit && (r == -ENOMEM || r == -ETIMEDOUT || r == -EPIPE);
    return report->artifacts_lost ? 0 : r;
}

static void end_phase(struct run_report *report, enum run_phase phase, uint64_t *since_us)
{
    uint64_t now = clock_us();

    report->phase_us[phase] = now - *since_us;
    *since_us = now;
}

int run_perform(const struct run *run, const struct home *home, struct sandbox *sandbox,
                struct run_report *report, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    uint64_t since = clock_us();

    run_request_put(&body, &run->request);
    if (body.len > RUN_MAX_BYTES)
        return err_set(err, -E2BIG,
                       "the command and its environment exceed %s; pass a file with --in",
                       format_size(RUN_MAX_BYTES).text);

    int r = sandbox_open(sandbox, home, &run->sandbox, err);
    if (r == 0 && run->task)
        r = budget_admit_sandbox(run->task, sandbox->labels,
                                 log_entry_sandbox(&run->sandbox, sandbox), err);
    report->started_from = sandbox->started_from;
    report->limits = sandbox->limits;
    report->had_no_disk = sandbox->has_no_disk;
    end_phase(report, PHASE_START, &since);

    if (r == 0)
        r = host_mounts_provide(
            sandbox, &run->sandbox, &run->inputs,
            run->sandbox.policy || run->task || run->out_fd >= 0 || run->patch_fd >= 0, err);
    if (r == 0 && run->inputs.count > 0)
        r = transfer_inputs(sandbox, &run->inputs, run->sandbox.log, err);
    end_phase(report, PHASE_INPUTS, &since);

    if (r == 0)
        r = execute(run, &body, sandbox, report, err);
    end_phase(report, PHASE_EXEC, &since);

    if (r == 0)
        r = run_collect(run, sandbox, report, err);
    end_phase(report, PHASE_ARTIFACTS, &since);

    report->labels = sandbox->labels;
    report->denials = sandbox->denials;
    sandbox->denials = (struct denials){0};
    sandbox_close(sandbox);
    end_phase(report, PHASE_TEARDOWN, &since);
    return r;
}

int run_exit_status(const struct call_result *result)
{
    switch (result->outcome) {
    case OUTCOME_EXITED:
        return (int)result->value;
    case OUTCOME_SIGNALED:
        return 128 + (int)result->value;
    case OUTCOME_NOT_STARTED:
        return result->value == ENOENT ? 127 : 126;
    case OUTCOME_TIMEOUT:
        return 124;
    default:
        return 128 + SIGKILL;
    }
}

const char *run_ending(const struct call_result *result)
{
    static const char *const endings[] = {
        [OUTCOME_EXITED] = "exit",      [OUTCOME_SIGNALED] = "signal",
        [OUTCOME_NOT_STARTED] = "exit", [OUTCOME_TIMEOUT] = "timeout",
        [OUTCOME_MEMORY] = "memory",
    };

    return endings[result->outcome];
}

void run_report_done(struct run_report *report)
{
    artifacts_done(&report->artifacts);
    artifacts_done(&report->changes);
    denials_done(&report->denials);
}
