#include "run/run.h"

#include "audit/budget.h"
#include "audit/labels_xattr.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "client/command_entries.h"
#include "client/log_entries.h"
#include "client/masking.h"
#include "jail/child.h"
#include "jail/seccomp.h"
#include "run/host_mounts.h"
#include "run/questions.h"
#include "run/rerun.h"
#include "run/transfer.h"

#include <linux/capability.h>
#include <signal.h>

#define CHUNK_BYTES (64 * KIB)

struct pump {
    const struct run *run;
    int *lanes;
    uint64_t output_left[LANE_COUNT];
    size_t excess[LANE_COUNT];         /* bytes past the limit, of which a lane may carry one */
    struct digest digests[LANE_COUNT]; /* of what has passed, if there is a log */
    uint8_t input[CHUNK_BYTES];
    size_t input_start, input_end; /* read from standard input, not yet taken by the command */
};

struct log *run_log(const struct run *run)
{
    return run->task || run->logs_all ? run->sandbox.log : NULL;
}

static void note(struct pump *pump, enum lane lane, const void *data, ssize_t len)
{
    if (run_log(pump->run) && len > 0)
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
        return err_sys(err, "read the command's output");

    size_t len = MIN((size_t)n, pump->output_left[lane]);
    note(pump, lane, chunk, (ssize_t)len);
    pump->output_left[lane] -= len;
    pump->excess[lane] += (size_t)n - len;
    if (pump->excess[lane] > 1)
        return err_set(err, -EPROTO, "the guest broke the protocol: it sent too much output");
    int r = len > 0 || n == 0 ? run->on_output(run->context, lane, chunk, len, err) : 0;
    if (n == 0 || r == -EPIPE)
        close_fd(&pump->lanes[lane]);
    return r == -EPIPE ? 0 : r;
}

static int pump_streams(struct pump *pump, struct error *err)
{
    AUTO_LOG_READER questions;
    int *lanes = pump->lanes;

    questions_begin(&questions, pump->run->tells_questions ? pump->run->sandbox.log : NULL);
    if (pump->run->stdin_fd < 0)
        close_fd(&lanes[LANE_IN]);
    else if (set_nonblocking(lanes[LANE_IN]) < 0)
        return err_sys(err, "open the command's input");

    while (lanes[LANE_OUT] >= 0 || lanes[LANE_ERR] >= 0 || lanes[LANE_IN] >= 0) {
        bool sending = pump->input_start < pump->input_end;
        struct pollfd fds[] = {
            [LANE_IN] = {lanes[LANE_IN], sending ? POLLOUT : 0, 0},
            [LANE_OUT] = {lanes[LANE_OUT], POLLIN, 0},
            [LANE_ERR] = {lanes[LANE_ERR], POLLIN, 0},
            [LANE_COUNT] = {sending || lanes[LANE_IN] < 0 ? -1 : pump->run->stdin_fd, POLLIN, 0},
        };
        if (poll(fds, ARRAY_LEN(fds), questions_tell(&questions)) < 0 && errno != EINTR)
            return err_sys(err, "wait for the command");

        if (fds[LANE_IN].revents & POLLERR) /* the command has ended, or closed its input */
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
    /* The API's is a spool, which has no mark and whose attributes it may not read. */
    bool may_be_marked = S_ISREG(info.st_mode) && !run->is_confined;
    return said | (may_be_marked ? labels_xattr_read(run->stdin_fd) : 0);
}

static int log_result(struct pump *pump, const struct run_report *report, unsigned labels,
                      struct error *err)
{
    struct log *log = pump->run->sandbox.log;
    struct digest *input = &pump->digests[LANE_IN];

    if (input->size > 0) {
        struct digest_hex sum = digest_finish(input);
        json_t *fields = log_entry_file("-", input->size, &sum, stdin_labels(pump->run));
        int r = log_add(log, "input", 0, fields, err);
        if (r < 0)
            return r;
    }
    json_t *fields = json_pack(
        "{s:I, s:i, s:s, s:I, s:o, s:o}", "command", (json_int_t)report->command_seq, "exit_code",
        run_exit_status(&report->result), "ended_by", run_ending(&report->result), "duration_ms",
        (json_int_t)(clock_us() - report->phase_began_us) / 1000, "stdout",
        log_entry_bytes(&pump->digests[LANE_OUT]), "stderr",
        log_entry_bytes(&pump->digests[LANE_ERR]));
    return log_add(log, "result", labels, fields, err);
}

/* Member by member: an initialiser would touch every page of the buffer. */
static void pump_init(struct pump *pump, const struct run *run, int lanes[LANE_COUNT])
{
    pump->run = run;
    pump->lanes = lanes;
    pump->output_left[LANE_OUT] = pump->output_left[LANE_ERR] = run->max_output;
    pump->excess[LANE_OUT] = pump->excess[LANE_ERR] = 0;
    pump->input_start = pump->input_end = 0;
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        digest_init(&pump->digests[lane]);
}

static int run_command(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                       struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    /* One byte past the limit shows whether anything was cut. */
    uint64_t limit = run->max_output + 1;
    struct call_request request = {MSG_RUN, run->timeout_ms, limit, limit, &body};
    AUTO_LANES(lanes);
    struct pump pump;

    run_request_put(&body, &run->request);
    int r = sandbox_call(sandbox, &request, lanes, err);
    if (r < 0)
        return r;
    /* This takes a tenth of the shortest run, so it is done while the guest starts the command. */
    r = run_confine(run, err);
    if (r < 0)
        return r;
    pump_init(&pump, run, lanes);
    r = pump_streams(&pump, err);
    if (r < 0)
        return r;
    r = sandbox_result(sandbox, &report->result, err);
    if (r < 0)
        return r;
    report->ran = true;
    report->truncated = pump.excess[LANE_OUT] > 0 || pump.excess[LANE_ERR] > 0;
    return run_log(run) ? log_result(&pump, report, sandbox->labels, err) : 0;
}

static int make_patch(const struct run *run, struct sandbox *sandbox, struct artifacts *changes,
                      struct error *err)
{
    int r = patch_receive(run->patch, sandbox, run->max_artifacts, changes, err);
    if (r < 0)
        return r;
    r = deputy_ask(run->deputy, DEPUTY_DIFF, -1, err);
    if (r < 0)
        return r;
    return patch_deliver(run->patch, run->patch_fd, sandbox->labels, run->sandbox.log, err);
}

static int bring_out(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                     struct error *err)
{
    if (run->collect)
        return run->collect(run->context, sandbox, report, err);
    if (run->out_fd >= 0) {
        int r = transfer_artifacts(sandbox, run->max_artifacts, run->out_fd, !run->omits_digests,
                                   &report->artifacts, run->sandbox.log, err);
        if (r < 0)
            return r;
    }
    if (run->patch_fd < 0)
        return 0;
    int r = make_patch(run, sandbox, &report->changes, err);
    return r < 0 ? err_wrap(err, r, "make the patch") : 0;
}

int run_collect(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                struct error *err)
{
    int r = bring_out(run, sandbox, report, err);
    bool ended_by_limit = report->result.outcome >= OUTCOME_MEMORY;

    report->artifacts_lost = ended_by_limit && (r == -ENOMEM || r == -ETIMEDOUT || r == -EPIPE);
    return report->artifacts_lost ? 0 : r;
}

static void end_phase(struct run_report *report, enum run_phase phase)
{
    uint64_t now = clock_us();

    report->phase_us[phase] = now - report->phase_began_us;
    report->phase_began_us = now;
}

static int check_size(const struct run *run, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    run_request_put(&body, &run->request);
    if (body.len > RUN_MAX_BYTES)
        return err_set(err, -E2BIG,
                       "the command and its environment exceed %s; pass a file with --in",
                       format_size(RUN_MAX_BYTES).text);
    return 0;
}

static int open_sandbox(const struct run *run, const struct home *home, struct sandbox *sandbox,
                        struct run_report *report, struct error *err)
{
    int r = sandbox_open(sandbox, home, &run->sandbox, err);
    if (r < 0)
        return r;
    report->started_from = sandbox->started_from;
    report->limits = sandbox->limits;
    report->had_no_disk = sandbox->has_no_disk;
    r = run->on_open ? run->on_open(run->context, sandbox, err) : 0;
    if (r < 0 || !run->task)
        return r;
    json_t *entry = log_entry_sandbox(&run->sandbox, sandbox);
    json_object_update(entry, run->about);
    return budget_admit_sandbox(run->task, sandbox->labels, entry, err);
}

static int provide_inputs(const struct run *run, struct sandbox *sandbox, struct error *err)
{
    bool needs_labels = run->sandbox.policy || run->task || run->out_fd >= 0 || run->patch_fd >= 0;

    int r = host_mounts_provide(sandbox, &run->sandbox, needs_labels, err);
    if (r < 0 || (run->inputs.count == 0 && !run->inputs.tree.write))
        return r;
    return transfer_inputs(sandbox, &run->inputs, run_log(run), err);
}

/* A server logs each run, so the values of its variables must be kept from that log. A task's has
 * the command whole, for a replay. */
static void mask_variables(const struct run *run, const struct sandbox *sandbox, json_t *entry)
{
    json_auto_t *argv = json_incref(json_object_get(entry, "argv"));
    json_auto_t *code = json_incref(json_object_get(entry, "code"));
    json_auto_t *masks = json_object();

    masking_add_list(masks, run->request.env);
    sandbox_mask(sandbox, masks);
    if (!run->sandbox.log->is_own)
        return;
    command_entry_set_argv(entry, argv, masks);
    json_object_del(entry, "variables");
    json_object_del(entry, "code_base64");
    if (code)
        command_entry_set_text(entry, "code", json_string_value(code), json_string_length(code),
                               masks);
}

static int announce_command(const struct run *run, struct sandbox *sandbox,
                            struct run_report *report, struct error *err)
{
    sandbox->labels |= stdin_labels(run);
    if (run_log(run)) {
        json_t *entry = rerun_describe(run, sandbox->labels);
        if (run->remote)
            mask_variables(run, sandbox, entry);
        int r = log_add(run->sandbox.log, "command", sandbox->labels, entry, err);
        if (r < 0)
            return r;
        report->command_seq = run->sandbox.log->chain.entries - 1;
    }
    if (run->out_fd >= 0 && sandbox->labels & LABEL_PRIVATE)
        return labels_xattr_check_folder(run->out_fd, err);
    return 0;
}

int run_begin(const struct run *run, const struct home *home, struct sandbox *sandbox,
              struct run_report *report, struct error *err)
{
    report->phase_began_us = clock_us();
    int r = check_size(run, err);
    if (r < 0)
        return r;
    r = open_sandbox(run, home, sandbox, report, err);
    if (r < 0)
        return r;
    end_phase(report, PHASE_START);
    r = provide_inputs(run, sandbox, err);
    if (r < 0)
        return r;
    end_phase(report, PHASE_INPUTS);
    return announce_command(run, sandbox, report, err);
}

int run_confine(const struct run *run, struct error *err)
{
    struct privilege_path paths[3];
    size_t count = 0;

    if (run->is_confined)
        return 0;
    if (run->out_fd >= 0)
        paths[count++] = (struct privilege_path){PRIVILEGE_WRITE, .fd = run->out_fd};
    if (run->store_fd >= 0)
        paths[count++] = (struct privilege_path){PRIVILEGE_WRITE, .fd = run->store_fd};
    else if (run->patch) /* a session has its originals in the baseline */
        paths[count++] = (struct privilege_path){PRIVILEGE_READ, .fd = run->patch->root_fd};
    if (run->patch)
        paths[count++] = (struct privilege_path){PRIVILEGE_WRITE, .path = run->patch->work};
    if (count == 0)
        return privilege_drop(&privilege_only_descriptors, err);

    const struct privilege_spec spec = {
        .has_own_root = true,
        .links_files = true,
        .paths = paths,
        .path_count = count,
        /* Under sudo, these folders are usually another user's. */
        .capabilities = 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER,
        .forgets_environment = true,
        .seccomp = &seccomp_files,
        .makes_do = run->remote != NULL,
    };
    return privilege_drop(&spec, err);
}

int run_execute(const struct run *run, struct sandbox *sandbox, struct run_report *report,
                struct error *err)
{
    int r = run_command(run, sandbox, report, err);
    end_phase(report, PHASE_EXEC);
    if (r < 0)
        return r;
    r = run_collect(run, sandbox, report, err);
    end_phase(report, PHASE_ARTIFACTS);
    return r;
}

void run_end(struct sandbox *sandbox, struct run_report *report)
{
    report->labels = sandbox->labels;
    report->denials = sandbox->denials;
    sandbox->denials = (struct denials){0};
    sandbox_close(sandbox);
    end_phase(report, PHASE_TEARDOWN);
}

struct attempt {
    const struct run *run;
    struct sandbox sandbox;
    struct run_report report;
};

static int execute_confined(void *context, struct buffer *answer, struct error *err)
{
    struct attempt *attempt = context;

    int r = run_execute(attempt->run, &attempt->sandbox, &attempt->report, err);
    if (r < 0)
        return r;
    call_result_put(answer, &attempt->report.result);
    return 0;
}

static int execute_in_child(struct attempt *attempt, struct call_result *ret_result,
                            struct error *err)
{
    const struct log *log = attempt->run->sandbox.log;
    const int fds[] = {attempt->sandbox.control_fd, log ? log->fd : -1, attempt->run->out_fd};
    const struct child_job job = {"the run", execute_confined, attempt, .fds = fds,
                                  .fd_count = ARRAY_LEN(fds)};
    AUTO_BUFFER struct buffer answer = {0};

    int r = child_call(&job, &answer, err);
    if (r < 0)
        return r;
    struct cursor cursor = cursor_over(answer.data, answer.len);
    *ret_result = call_result_take(&cursor, OUTCOME_TIMEOUT);
    return cursor_finished(&cursor) ? 0 : err_set(err, -EPROTO, "the run's result is malformed");
}

int run_perform(const struct run *run, const struct home *home, struct call_result *ret_result,
                struct error *err)
{
    struct attempt attempt = {run, .sandbox = SANDBOX_NONE};

    int r = run_begin(run, home, &attempt.sandbox, &attempt.report, err);
    if (r == 0)
        r = execute_in_child(&attempt, ret_result, err);
    run_end(&attempt.sandbox, &attempt.report);
    run_report_done(&attempt.report);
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

const char *run_cause_of_end(const struct run_report *report, int code)
{
    if (code < 0)
        return "failed";
    return report->result.outcome >= OUTCOME_MEMORY ? run_ending(&report->result) : "finished";
}

void run_report_done(struct run_report *report)
{
    artifacts_done(&report->artifacts);
    artifacts_done(&report->changes);
    denials_done(&report->denials);
}
