#include "state/telemetry.h"

#include "audit/recorder.h"
#include "audit/task.h"
#include "base/clock.h"
#include "net/connections.h"
#include "state/db.h"
#include "state/ended_logs.h"
#include "state/storage.h"

#include <inttypes.h>
#include <poll.h>

static const char *const names[EVENT_COUNT] = {
    "created", "paused", "resumed", "snapshotted", "rolled_back", "killed",
    "expired", "lost",   "failed",  "hibernated",  "woken"};
static atomic_uint_fast64_t events[EVENT_COUNT], requests[2], dropped_lines;

/* A log that nobody reads must not stop the server. */
static void log_line(json_t *fields)
{
    json_auto_t *line = json_pack("{s:s}", "time", clock_format(clock_date_ms()).text);
    AUTO_BUFFER struct buffer out = {0};

    json_object_update_new(line, fields);
    AUTO_FREE char *text = json_dumps(line, JSON_ENSURE_ASCII);
    buffer_printf(&out, "%s\n", text ?: "{}");
    if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) <= 0 ||
        write(STDERR_FILENO, out.data, out.len) < 0)
        dropped_lines++;
}

/* Only a task's log can fail. */
static int log_change(const struct record *record, unsigned labels, json_t *fields,
                      struct error *err)
{
    json_auto_t *owned = fields;
    AUTO_LOG(log);

    if (!*record->task) {
        recorder_add(&this_host.home, record->id, "lifecycle", labels, json_incref(owned));
        return 0;
    }
    int r = task_open_log(&log, &this_host.home, record->task, record->id, err);
    if (r < 0)
        return r;
    return log_add(&log, "lifecycle", labels, json_incref(owned), err);
}

static json_t *date_of(int64_t date_ms)
{
    return json_string(clock_format(date_ms).text);
}

int telemetry_log_change(const struct record *record, const char *change, struct error *err)
{
    json_t *fields = json_pack("{s:s}", "change", change);

    if (*record->name)
        json_object_set_new(fields, "snapshot", json_string(record->name));
    if (str_equal(change, "rolled_back"))
        json_object_set(fields, "from", record->from);
    if (str_equal(change, "network_changed"))
        json_object_set_new(fields, "policy", json_loads(record_policy(record), 0, NULL));
    else if (record_seems_running(record))
        json_object_set_new(fields, "until", date_of(record->end_ms));
    if (record_is_drained(record))
        json_object_set(fields, "drained", json_true());
    if (*this_host.node)
        json_object_set_new(fields, "node", json_string(this_host.node));
    return log_change(record, 0, fields, err);
}

int telemetry_log_labels(const struct record *record, unsigned labels, struct error *err)
{
    json_t *fields =
        json_pack("{s:s, s:o}", "change", "labelled", "labels", labels_to_json(labels));

    return log_change(record, labels, fields, err);
}

void telemetry_log_timeout(const struct record *record)
{
    struct error unused;

    if (!*record->task)
        telemetry_log_change(record, "timeout_changed", &unused);
}

void telemetry_log_fork(const struct record *origin, const char *copy)
{
    if (!*origin->task)
        recorder_add(&this_host.home, origin->id, "lifecycle", 0,
                     json_pack("{s:s, s:s}", "change", "forked", "to", copy));
}

static void count_and_say(enum event event, const struct record *record, const char *problem)
{
    events[event]++;
    log_line(json_pack("{s:s, s:s, s:s, s:s, s:o*}", "event", names[event], "sandbox", record->id,
                       "owner", record->owner, "template", record->template, "error",
                       problem ? json_text(problem) : NULL));
}

void telemetry_event(enum event event, const struct record *record, const char *problem)
{
    struct error ignored; /* it has happened, whatever the task's log can take */
    /* In a task, the entry "sandbox" says that it was created. */
    bool is_told = event == EVENT_CREATED && *record->task;
    bool is_a_change = event != EVENT_FAILED && event != EVENT_HIBERNATED && event != EVENT_WOKEN;

    if (is_a_change && !is_told)
        telemetry_log_change(record, names[event], &ignored);
    count_and_say(event, record, problem);
}

static enum event event_of(enum ending cause)
{
    if (cause == ENDING_KILLED)
        return EVENT_KILLED;
    return cause == ENDING_EXPIRED ? EVENT_EXPIRED : EVENT_LOST;
}

json_t *telemetry_describe_end(enum ending cause, int64_t date_ms)
{
    return json_pack("{s:s, s:s, s:o}", "change", names[event_of(cause)], "cause",
                     ending_name(cause), "at", date_of(date_ms));
}

json_t *telemetry_describe_failure(const char *problem)
{
    return json_pack("{s:s, s:s, s:o}", "change", "failed", "cause", "failed", "error",
                     json_text(problem));
}

static void end_own_log(const struct record *record, json_t *fields)
{
    recorder_end(&this_host.home, record->id, fields);
    ended_logs_note(record->id);
}

void telemetry_end(const struct record *record, enum ending cause, int64_t date_ms)
{
    enum event event = event_of(cause);
    struct error ignored; /* it has ended, whatever the task's log can take */

    if (*record->task)
        log_change(record, 0, telemetry_describe_end(cause, date_ms), &ignored);
    else
        end_own_log(record, telemetry_describe_end(cause, date_ms));
    count_and_say(event, record, event == EVENT_LOST ? ending_name(cause) : NULL);
}

void telemetry_log_failed_create(const struct record *record, const char *problem)
{
    if (!*record->task)
        end_own_log(record, telemetry_describe_failure(problem));
}

void telemetry_trouble(const char *sandbox, const char *problem)
{
    events[EVENT_FAILED]++;
    log_line(json_pack("{s:s, s:s*, s:o}", "event", names[EVENT_FAILED], "sandbox", sandbox,
                       "error", json_text(problem)));
}

void telemetry_request(const struct http_head *request, unsigned status, const char *problem)
{
    char path[200]; /* without the query, which may hold a signature */

    requests[problem != NULL]++;
    if (!problem)
        return;
    snprintf(path, sizeof(path), "%.*s", (int)strcspn(request->text, "?"), request->text);
    log_line(json_pack("{s:s, s:s, s:o, s:i, s:o}", "event", "refused", "method", request->method,
                       "path", json_text(path), "status", status, "error", json_text(problem)));
}

static void put_heading(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP cloche_%s %s\n# TYPE cloche_%s %s\n", name, help, name, type);
}

int telemetry_put_metrics(struct buffer *out, struct error *err)
{
    static const char *const states[] = {"running", "hibernated", "paused"};

    put_heading(out, "sandboxes", "gauge", "Long-lived sandboxes.");
    for (size_t i = 0; i < ARRAY_LEN(states); i++) {
        uint64_t count = 0;
        int r = db_count("SELECT count(*) FROM sandboxes WHERE state = ?",
                         json_pack("[s]", states[i]), &count, err);
        if (r < 0)
            return r;
        buffer_printf(out, "cloche_sandboxes{state=\"%s\"} %" PRIu64 "\n", states[i], count);
    }
    put_heading(out, "sandbox_events_total", "counter", "What has happened to them.");
    for (size_t i = 0; i < EVENT_COUNT; i++)
        buffer_printf(out, "cloche_sandbox_events_total{event=\"%s\"} %" PRIu64 "\n", names[i],
                      (uint64_t)events[i]);
    put_heading(out, "requests_total", "counter", "HTTP requests.");
    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        buffer_printf(out, "cloche_requests_total{result=\"%s\"} %" PRIu64 "\n",
                      i ? "refused" : "served", (uint64_t)requests[i]);
    put_heading(out, "connections", "gauge", "Open HTTP connections.");
    buffer_printf(out, "cloche_connections %u\n", connections_count());
    put_heading(out, "dropped_log_lines_total", "counter", "Lines for which the log had no room.");
    buffer_printf(out, "cloche_dropped_log_lines_total %" PRIu64 "\n", (uint64_t)dropped_lines);
    if (out->failed)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
