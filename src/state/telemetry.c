#include "state/telemetry.h"

#include "state/db.h"
#include "api/log_tasks.h"
#include "state/record.h"
#include "base/clock.h"
#include "net/connections.h"

#include <inttypes.h>
#include <poll.h>

static const char *const names[EVENT_COUNT] = {"created",     "paused",      "resumed",
                                               "snapshotted", "rolled_back", "killed",
                                               "expired",     "lost",        "failed"};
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

void telemetry_event(enum event event, const json_t *record, const char *problem)
{
    struct error ignored; /* it has happened, whatever the task's log can take */

    if (event != EVENT_CREATED && event != EVENT_FAILED)
        log_tasks_note(record, names[event], &ignored);
    events[event]++;
    log_line(json_pack("{s:s, s:s, s:s, s:s, s:o*}", "event", names[event], "sandbox",
                       record_text(record, "id"), "owner", record_text(record, "owner"), "template",
                       record_text(record, "template"), "error",
                       problem ? json_text(problem) : NULL));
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

int telemetry_metrics(struct client *client, struct error *err)
{
    static const char *const states[] = {"running", "paused"};
    AUTO_BUFFER struct buffer out = {0};

    put_heading(&out, "sandboxes", "gauge", "Long-lived sandboxes.");
    for (size_t i = 0; i < ARRAY_LEN(states); i++) {
        uint64_t count = 0;
        int r = db_count("SELECT count(*) FROM sandboxes WHERE state = ?",
                         json_pack("[s]", states[i]), &count, err);
        if (r < 0)
            return r;
        buffer_printf(&out, "cloche_sandboxes{state=\"%s\"} %" PRIu64 "\n", states[i], count);
    }
    put_heading(&out, "sandbox_events_total", "counter", "What has happened to them.");
    for (size_t i = 0; i < EVENT_COUNT; i++)
        buffer_printf(&out, "cloche_sandbox_events_total{event=\"%s\"} %" PRIu64 "\n", names[i],
                      (uint64_t)events[i]);
    put_heading(&out, "requests_total", "counter", "HTTP requests.");
    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        buffer_printf(&out, "cloche_requests_total{result=\"%s\"} %" PRIu64 "\n",
                      i ? "refused" : "served", (uint64_t)requests[i]);
    put_heading(&out, "connections", "gauge", "Open HTTP connections.");
    buffer_printf(&out, "cloche_connections %u\n", connections_count());
    put_heading(&out, "dropped_log_lines_total", "counter", "Lines for which the log had no room.");
    buffer_printf(&out, "cloche_dropped_log_lines_total %" PRIu64 "\n", (uint64_t)dropped_lines);
    if (out.failed)
        return err_set(err, -ENOMEM, "out of memory");
    http_link_begin(&client->link, 200, "text/plain; version=0.0.4", (int64_t)out.len, "");
    http_link_write(&client->link, out.data, out.len);
    return 0;
}
