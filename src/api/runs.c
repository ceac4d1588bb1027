/* The monitor opens the sandbox and gives us its control socket, and the rest is the command line's
 * code. The inputs, the output and the artifacts wait in spools. So the sandbox lasts no longer for
 * a slow client, and the status of the answer can say how the run went. */
#include "api/runs.h"

#include "api/long_answer.h"
#include "api/posted_run.h"
#include "api/query.h"
#include "audit/recorder.h"
#include "base/units.h"
#include "client/command_entries.h"
#include "client/log_entries.h"
#include "client/masking.h"
#include "run/outcome.h"
#include "run/transfer.h"
#include "state/startup.h"
#include "state/telemetry.h"
#include "wire/monitor_link.h"

#define REST_MAX_BYTES (8 * MIB) /* of the body: mostly the files' paths */
#define ARTIFACTS_PATH_BYTES (8 * MIB)

struct job {
    struct attached *attached;
    struct posted_run *order;
    struct run_report report;
    struct spool output[LANE_COUNT], artifacts;
    struct packet receipt;
    json_t *masks; /* of its variables' values */
    json_t *mark;  /* of its command, in a log that only records */
};

static void job_done(struct job *job)
{
    run_report_done(&job->report);
    spool_done(&job->output[LANE_OUT]);
    spool_done(&job->output[LANE_ERR]);
    spool_done(&job->artifacts);
    packet_done(&job->receipt);
    json_decref(job->masks);
}

/* In a task, or for a receipt, run.c logs the run whole or fails it. Any other log is bounded. */
static bool only_records(const struct job *job)
{
    return job->order->run.sandbox.log && !run_log(&job->order->run);
}

static int log_file(const struct job *job, const char *event, unsigned labels, json_t *fields,
                    struct error *err)
{
    if (!only_records(job))
        return log_add(run_log(&job->order->run), event, labels, fields, err);
    const char *path = json_get_text(fields, "path", "");
    json_auto_t *masked = json_object();
    command_entry_set_text(masked, "path", path, strlen(path), job->masks);
    json_object_update(fields, masked);
    recorder_add(&this_host.home, job->attached->record.id, event, labels, fields);
    return 0;
}

/* Returns the mark for its result, or NULL. */
static json_t *record_command(const struct job *job, unsigned labels)
{
    const struct run *run = &job->order->run;
    const char *code = run->inputs.tree.script;

    if (!only_records(job))
        return NULL;
    json_t *fields = json_pack("{s:s, s:I}", "user", run->sandbox.limits.writable ? "root" : "user",
                               "time_limit_ms", (json_int_t)run->timeout_ms);
    command_entry_set_argv(fields, job->order->words, job->masks);
    if (code && !(inputs_labels_of(&run->inputs, "-") & LABEL_PRIVATE))
        command_entry_set_text(fields, "code", code, strlen(code), job->masks);
    return recorder_add_command(&this_host.home, job->attached->record.id, labels, fields);
}

/* Once, and ahead of the artifacts' entries. */
static void record_result(struct job *job)
{
    const struct run_report *report = &job->report;

    if (!job->mark)
        return;
    json_t *fields = report->ran
                         ? json_pack("{s:i, s:s}", "exit_code", run_exit_status(&report->result),
                                     "ended_by", run_ending(&report->result))
                         : command_result_without_status("end");
    json_object_set_new(fields, "duration_ms",
                        json_integer((json_int_t)report->phase_us[PHASE_EXEC] / 1000));
    recorder_add_result(&this_host.home, job->attached->record.id, job->mark, fields);
    job->mark = NULL;
}

static int on_open(void *context, struct sandbox *sandbox, struct error *err)
{
    struct job *job = context;

    if (!job->order->run.task)
        telemetry_log_change(&job->attached->record, "created", err);
    if (job->order->run.sandbox.log)
        sandbox_mask(sandbox, job->masks);
    return live_run_watch(&job->attached->live, sandbox->control_fd, err);
}

static int log_input(void *job, unsigned labels, json_t *fields, struct error *err)
{
    return log_file(job, "input", labels, fields, err);
}

static int write_inputs(void *context, FILE *stream, unsigned *labels, struct error *err)
{
    struct job *job = context;

    return run_files_write(&job->order->files, &job->order->run.inputs, stream, labels, log_input,
                           job, err);
}

static int keep_output(void *job, enum lane lane, const void *data, size_t len, struct error *err)
{
    return spool_add(&((struct job *)job)->output[lane], data, len, err);
}

static int keep_artifact(void *spool, const void *data, size_t len, struct error *err)
{
    return spool_add(spool, data, len, err);
}

static int log_artifacts(const struct job *job, unsigned labels, struct error *err)
{
    const struct artifacts *artifacts = &job->report.artifacts;

    for (size_t i = 0; i < artifacts->count; i++) {
        const struct artifact *item = &artifacts->items[i];
        if (item->withheld)
            continue;
        json_t *fields = log_entry_file(item->path, item->size, &item->sha256, labels);
        int r = log_file(job, "artifact", labels, fields, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int collect(void *context, struct sandbox *sandbox, struct run_report *report,
                   struct error *err)
{
    struct job *job = context;
    const struct artifact_sink sink = {keep_artifact, &job->artifacts, ARTIFACTS_PATH_BYTES};
    struct error second;

    record_result(job);
    int r = transfer_artifacts_into(sandbox, job->order->run.max_artifacts, &sink,
                                    &report->artifacts, err);
    /* Those that came before a failure are returned, unless they cannot be logged. */
    int logged = log_artifacts(job, sandbox->labels, r < 0 ? &second : err);
    if (logged < 0)
        artifacts_done(&report->artifacts);
    return r < 0 ? r : logged;
}

/* Nothing has run, so the client may repeat its request if the status says so. */
static int refuse_start(const struct job *job, int code, struct error *err)
{
    bool was_open = job->report.started_from != NULL;

    if (code == -E2BIG && !was_open)
        return err_set(err, code,
                       "\"command\" and \"env\" together exceed %s; pass the rest in \"files\"",
                       format_size(RUN_MAX_BYTES).text);
    /* The guest had no room for the inputs, or something of its image is in their way. */
    if (was_open && code == -EIO)
        return -EINVAL;
    return startup_code_for_client(code);
}

static int execute(struct job *job, struct sandbox *sandbox, struct error *err)
{
    const struct run *run = &job->order->run;

    int r = run_begin(run, &this_host.home, sandbox, &job->report, err);
    if (r < 0)
        return refuse_start(job, r, err);
    job->mark = record_command(job, sandbox->labels);
    r = run_execute(run, sandbox, &job->report, err);
    record_result(job);
    return r < 0 ? -EINPROGRESS : 0;
}

static int perform(struct job *job, struct error *err)
{
    json_auto_t *about =
        json_pack("{s:s, s:s}", "kind", "run", "owner", job->attached->record.owner);
    struct live_run *live = &job->attached->live;
    struct run *run = &job->order->run;
    struct sandbox sandbox = SANDBOX_NONE;

    job->masks = json_object();
    masking_add(job->masks, job->attached->record.env);
    run->sandbox.log = job->attached->spec.log;
    run->logs_all = job->order->wants_receipt;
    run->about = about;
    run->context = run->inputs.tree.context = job;
    run->on_open = on_open;
    run->on_output = keep_output;
    run->inputs.tree.write = job->order->files.count > 0 ? write_inputs : NULL;
    run->collect = job->order->wants_artifacts ? collect : NULL;

    int r = execute(job, &sandbox, err);
    live_run_unwatch(live);
    run_end(&sandbox, &job->report);
    run->about = NULL;
    if (r < 0 && *live->why.text)
        r = err_set(err, live->cause == ENDING_KILLED ? -EBUSY : -EINPROGRESS,
                    "the run was ended, because %s", live->why.text);
    attached_end_log(job->attached, run_cause_of_end(&job->report, r), r < 0 ? err->text : NULL);
    return r;
}

static int fetch_receipt(struct job *job, struct error *err)
{
    int r =
        monitor_ask_about(MONITOR_RECEIPT, job->order->run.sandbox.log->task, &job->receipt, err);

    return r < 0 ? err_wrap(err, r, "make the receipt") : 0;
}

static void put_artifacts(struct long_answer *answer, const struct job *job)
{
    const struct artifacts *artifacts = &job->report.artifacts;
    const char *separator = "";
    uint64_t offset = 0;

    long_answer_put(answer, ",\"artifacts\":[");
    for (size_t i = 0; i < artifacts->count; i++) {
        const struct artifact *item = &artifacts->items[i];
        if (item->withheld)
            continue;
        long_answer_put(answer, separator);
        long_answer_open_object(answer, outcome_describe_artifact(item));
        long_answer_add_base64(answer, "content", &job->artifacts,
                               (struct extent){offset, item->size});
        long_answer_put(answer, "}");
        offset += item->size;
        separator = ",";
    }
    long_answer_put(answer, "]");
}

static void answer_client(struct client *client, struct job *job, const struct error *failure)
{
    const struct run *run = &job->order->run;
    json_t *outcome =
        outcome_to_json(run, &job->report, NULL, run->sandbox.tier->caveat ?: "", failure);
    bool has_stderr = json_object_get(outcome, "stderr") != NULL;
    struct long_answer answer = long_answer_begin(&client->link);
    size_t receipt_len = cursor_left(&job->receipt.body);

    json_object_set_new(outcome, "sandboxID", json_string(job->attached->record.id));
    long_answer_open_object(&answer, outcome);
    long_answer_add_bytes(&answer, "stdout", &job->output[LANE_OUT]);
    if (!has_stderr)
        long_answer_add_bytes(&answer, "stderr", &job->output[LANE_ERR]);
    put_artifacts(&answer, job);
    if (receipt_len > 0) {
        long_answer_put(&answer, ",\"receipt\":");
        buffer_put(&answer.text, cursor_take(&job->receipt.body, receipt_len), receipt_len);
    }
    long_answer_put(&answer, "}");
    long_answer_end(&answer);
}

/* A gateway sends a long body only once, and finds the node that has its task by the query. */
static int read_request(struct client *client, struct attached *attached, struct long_body *body,
                        struct error *err)
{
    AUTO_FREE char *task = query_text(client, "task");

    int r = attached_admit(attached, client, err);
    if (r < 0)
        return r;
    r = long_body_read(body, &client->link, REST_MAX_BYTES, err);
    if (r < 0 || !task)
        return r;
    if (!str_equal(json_get_text(body->object, "task", task), task))
        return err_set(err, -EINVAL, "the query and the body name different tasks");
    return json_object_set_new(body->object, "task", json_string(task)) < 0
               ? err_set(err, -ENOMEM, "out of memory")
               : 0;
}

int runs_perform(struct client *client, struct error *err)
{
    AUTO_ATTACHED(attached);
    AUTO_LONG_BODY(body);
    AUTO_POSTED_RUN(order);
    AUTO(job_done)
    struct job job = {&attached, &order, .artifacts = SPOOL_EMPTY,
                      .output = {SPOOL_EMPTY, SPOOL_EMPTY, SPOOL_EMPTY}};
    struct error second;

    int r = read_request(client, &attached, &body, err);
    if (r < 0)
        return r;
    r = posted_run_read(&order, &attached, client, &body, err);
    if (r < 0)
        return r;
    r = attached_begin_log(&attached, order.prompt, order.wants_receipt, err);
    if (r < 0)
        return r;
    r = perform(&job, err);
    if (r < 0 && !job.report.ran)
        return r;
    int signing = order.wants_receipt ? fetch_receipt(&job, r < 0 ? &second : err) : 0;
    /* A client that has read its answer can count on the place. */
    admission_leave(&attached.place);
    answer_client(client, &job, r < 0 || signing < 0 ? err : NULL);
    return 0;
}
