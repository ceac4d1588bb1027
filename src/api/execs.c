/* The command goes to the sandbox's envd as an SDK's does. Its output waits in spools, and a thread
 * feeds it its input, since it may read and write by turns. */
#include "api/execs.h"

#include "api/command_fields.h"
#include "api/logged_exec.h"
#include "api/long_answer.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/command_entries.h"
#include "client/session_link.h"
#include "state/lifecycle.h"
#include "state/telemetry.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>

#define REST_MAX_BYTES MIB /* of the body, without its stdin */
#define INPUT_PIECE_BYTES (512 * KIB)
#define NAME_MAX_BYTES 256
#define GUESTS_GRACE_MS 2000
#define SAYS "the sandbox says: "

struct job {
    struct exec exec;
    struct exec_result result;
    struct command_bounds bounds;
    const struct spool *input;
    struct spool output[LANE_COUNT];
    bool is_truncated;

    bool is_feeding;
    pthread_t feeder;
    int stop_feeding[2];
    bool has_lost_input;
};

static void job_done(struct job *job)
{
    spool_done(&job->output[LANE_OUT]);
    spool_done(&job->output[LANE_ERR]);
    close_pair(&job->stop_feeding);
}

static int write_input(const struct exec *exec, const struct spool *input, struct error *err)
{
    AUTO_FREE uint8_t *piece = malloc(INPUT_PIECE_BYTES);

    for (uint64_t offset = 0; offset < input->size; offset += INPUT_PIECE_BYTES) {
        size_t len = MIN(input->size - offset, INPUT_PIECE_BYTES);
        if (!piece || read_exactly_at(input->fd, piece, len, offset) < 0)
            return err_sys(err, "read the input");
        int r = exec_write(exec, piece, len, err);
        if (r < 0)
            return r;
    }
    return exec_close_input(exec, err);
}

static void *feed(void *argument)
{
    struct job *job = argument;
    struct http_peer peer = *job->exec.peer;
    const struct exec exec = {
        .peer = &peer, .pid = job->exec.pid, .takes_raw_input = job->exec.takes_raw_input};
    struct error err;

    peer.headers = NULL;
    peer.patience_ms = -1;
    peer.stop_fd = job->stop_feeding[0];
    int r = write_input(&exec, job->input, &err);
    /* Unless it has ended or closed its input, it must not take a part for the whole. */
    job->has_lost_input = r < 0 && r != -EREMOTEIO && r != -ECANCELED;
    if (job->has_lost_input)
        exec_signal(&exec, SIGKILL, &err);
    return NULL;
}

static int on_start(void *context, struct error *err)
{
    struct job *job = context;

    if (!job->exec.has_input)
        return 0;
    job->is_feeding = pipe2(job->stop_feeding, O_CLOEXEC) == 0 &&
                      pthread_create(&job->feeder, NULL, feed, job) == 0;
    return job->is_feeding ? 0 : err_set(err, -EIO, "the server is short of threads or files");
}

static int keep_output(void *context, enum lane lane, const void *data, size_t len,
                       struct error *err)
{
    struct job *job = context;
    size_t kept = MIN(len, job->bounds.max_output - job->output[lane].size);

    job->is_truncated |= kept < len;
    return spool_add(&job->output[lane], data, kept, err);
}

static int check_body(json_t *object, struct command_bounds *ret_bounds, struct error *err)
{
    static const struct field fields[] = {
        COMMAND_FIELDS,        {"env", JSON_OBJECT},   {"cwd", JSON_STRING},
        {"user", JSON_STRING}, {"labels", JSON_ARRAY}, {0},
    };

    int r = command_fields_check(object, fields, ret_bounds, err);
    if (r < 0)
        return r;
    if (!json_object_get(object, "command"))
        return err_set(err, -EINVAL, "give a \"command\", like [\"ls\", \"-l\"]");
    if (json_string_length(json_object_get(object, "user")) > NAME_MAX_BYTES)
        return err_set(err, -EINVAL, "\"user\" is too long to be a user's name");
    return fields_check_variables(json_object_get(object, "env"), "env", SIZE_MAX, err);
}

/* Input is data, as a file is, and so is untrusted unless the client says otherwise. */
static int raise_labels(const struct record *record, const struct long_body *body,
                        struct error *err)
{
    const json_t *said = json_object_get(body->object, "labels");
    unsigned labels = body->input.size > 0 ? LABEL_UNTRUSTED : 0;

    int r = said ? labels_from_json(said, &labels, err) : 0;
    if (r < 0 || labels == 0)
        return r;
    r = session_label(&this_host.home, record->session, labels, NULL, err);
    if (r < 0 || (!said && !*record->task))
        return r;
    r = telemetry_log_labels(record, labels, err);
    return r == -ENOENT ? err_wrap(err, -EPERM, "the sandbox's task has been removed") : r;
}

static int find_running(const struct client *client, struct record *record, struct error *err)
{
    AUTO_HOLD(hold);

    int r = client_hold(client, &hold, err);
    if (r < 0)
        return r;
    r = lifecycle_resume_on_use(&hold, err);
    if (r < 0)
        return r;
    if (!record_is_running(&hold.record))
        return err_set(err, -EBUSY,
                       "the sandbox is paused; resume it first, with POST /v2/sandboxes/%s/connect",
                       hold.record.id);
    record_replace(record, &hold.record);
    return 0;
}

static int run(struct job *job, const struct client *client, const struct record *record,
               const json_t *object, struct error *err)
{
    struct http_peer peer = http_peer_of_session(&this_host.home, record->session);
    char header[64];

    /* An older guest knows nothing of ties, and would run on for ever if this server stopped. */
    snprintf(header, sizeof(header), "Connect-Timeout-Ms: %" PRIu64 "\r\n",
             job->bounds.timeout_ms + GUESTS_GRACE_MS);
    peer.headers = header;
    peer.user = json_get_text(object, "user", NULL);
    peer.stop_fd = client->link.fd;
    job->exec = (struct exec){
        .peer = &peer,
        .argv = json_object_get(object, "command"),
        .env = json_object_get(object, "env"),
        .cwd = json_get_text(object, "cwd", NULL),
        .has_input = job->input->size > 0,
        .timeout_ms = job->bounds.timeout_ms,
        .is_tied = true,
        .on_start = on_start,
        .on_output = keep_output,
        .context = job,
    };
    int r = logged_exec_run(record, &job->exec, &job->result, err);
    close_fd(&job->stop_feeding[1]);
    if (job->is_feeding)
        pthread_join(job->feeder, NULL);
    job->exec.peer = NULL;
    if (r == 0 && job->has_lost_input)
        return err_set(err, -EIO, "it was killed, since not all its input could be delivered");
    return r;
}

/* As a shell or a run reports a program that cannot be run. NULL for any other refusal. */
static json_t *describe_refusal(struct job *job, struct error *err)
{
    const char *why = err->text + strlen(SAYS);
    struct error ignored; /* the status says as much */

    if (!str_starts(err->text, SAYS "cannot run "))
        return NULL;
    spool_add(&job->output[LANE_ERR], why, strlen(why), &ignored);
    bool is_missing = str_equal(strrchr(why, ':') ?: "", ": No such file or directory");
    return json_pack("{s:i, s:s}", "exit_code", is_missing ? 127 : 126, "ended_by", "exit");
}

/* A client must not repeat a request whose command may have run. */
static int explain(const struct client *client, const struct job *job, const char *session,
                   int code, struct error *err)
{
    AUTO_HOLD(hold);

    if (code == -EREMOTEIO && !job->exec.pid)
        return strstr(err->text, "commands are running already") ? -EAGAIN : -EINVAL;
    if (code != -ECONNABORTED && code != -ESRCH && code != -EHOSTDOWN)
        return job->exec.pid ? err_wrap(err, -EINPROGRESS, "the command was cut off") : code;
    if (client_hold(client, &hold, err) < 0)
        return err_wrap(err, -EBUSY, "the command was cut off");
    if (!record_is_running(&hold.record))
        return err_set(err, -EBUSY, "the sandbox was paused before the command had ended");
    if (!str_equal(hold.record.session, session))
        return err_set(err, -EBUSY, "the sandbox was rolled back or resumed while the command ran");
    return err_set(err, -EINPROGRESS, "the sandbox broke off its answer; the command may have run");
}

static void answer_client(struct client *client, const struct job *job, json_t *outcome,
                          uint64_t began_us)
{
    const char *ended_by = json_get_text(outcome, "ended_by", "");
    struct long_answer answer = long_answer_begin(&client->link);
    json_t *reached = json_array();

    if (str_equal(ended_by, "timeout") || str_equal(ended_by, "memory"))
        json_array_append_new(reached, json_string(ended_by));
    if (job->is_truncated)
        json_array_append_new(reached, json_string("output"));
    json_object_del(outcome, "signal");
    json_object_update_new(outcome, json_pack("{s:b, s:o, s:{s:f}}", "truncated", job->is_truncated,
                                              "limits_reached", reached, "timings_ms", "total",
                                              (double)(clock_us() - began_us) / 1000));
    long_answer_open_object(&answer, outcome);
    long_answer_add_bytes(&answer, "stdout", &job->output[LANE_OUT]);
    long_answer_add_bytes(&answer, "stderr", &job->output[LANE_ERR]);
    long_answer_put(&answer, "}");
    long_answer_end(&answer);
}

static int run_and_answer(struct client *client, struct job *job, const struct record *record,
                          const json_t *object, struct error *err)
{
    uint64_t began_us = clock_us();
    json_t *outcome = NULL;

    int r = run(job, client, record, object, err);
    if (r == 0)
        outcome = command_result_of_exit(&job->result);
    else if (r == -ETIMEDOUT)
        outcome = json_pack("{s:i, s:s}", "exit_code", 124, "ended_by", "timeout");
    else if (r == -EREMOTEIO && !job->exec.pid)
        outcome = describe_refusal(job, err);
    if (!outcome)
        return explain(client, job, record->session, r < 0 ? r : -ENOMEM, err);
    answer_client(client, job, outcome, began_us);
    return 0;
}

int execs_perform(struct client *client, struct error *err)
{
    AUTO_LONG_BODY(body);
    AUTO_RECORD(record);
    AUTO(job_done)
    struct job job = {.input = &body.input,
                      .output = {SPOOL_EMPTY, SPOOL_EMPTY, SPOOL_EMPTY},
                      .stop_feeding = {-1, -1}};

    int r = long_body_read(&body, &client->link, REST_MAX_BYTES, err);
    if (r < 0)
        return r;
    r = check_body(body.object, &job.bounds, err);
    if (r < 0)
        return r;
    r = find_running(client, &record, err);
    if (r < 0)
        return r;
    r = raise_labels(&record, &body, err);
    if (r < 0)
        return r;
    return run_and_answer(client, &job, &record, body.object, err);
}
