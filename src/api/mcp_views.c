#include "api/mcp_views.h"

#include "api/usage.h"
#include "audit/log_reader.h"
#include "audit/sandbox_log.h"
#include "base/clock.h"
#include "client/command_entries.h"
#include "state/live_runs.h"
#include "state/storage.h"

#include <inttypes.h>
#include <pthread.h>

#define ENDED_SHOWN_MS (INT64_C(24) * 3600 * 1000)
#define MTIME_SLACK_MS 2000
#define SUMMARIES_MAX 10000
#define COMMANDS_MAX 256 /* without a result, for each sandbox */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By id, what its log has said so far: {"offset", "view", "commands": by seq, "last_view"}. */
static json_t *summaries;

static json_t *view_of(const json_t *entry)
{
    const json_t *limits = json_object_get(entry, "limits");

    return json_pack(
        "{s:O, s:s, s:O?, s:O?, s:O?, s:o, s:O?, s:O, s:n, s:n, s:{s:f, s:I, s:I}}", "sandboxID",
        json_object_get(entry, "sandbox"), "kind", json_get_text(entry, "kind", ""), "name",
        json_object_get(entry, "name"), "template", json_object_get(entry, "template"), "isolation",
        json_object_get(entry, "isolation"), "metadata", json_object(), "taskID",
        json_object_get(entry, "task"), "startedAt", json_object_get(entry, "time"), "endAt",
        "cause", "limits", "cpus", (double)json_get_int(limits, "cpu_milli") / 1000, "memory",
        json_get_int(limits, "memory"), "disk", json_get_int(limits, "disk"));
}

static void note_command(json_t *commands, const struct log_line *line, const json_t *entry)
{
    bool is_start = str_equal(line->event, "command");
    char key[24];

    snprintf(key, sizeof(key), "%" PRIu64,
             is_start ? line->seq : (uint64_t)json_get_int(entry, "command"));
    json_object_del(commands, key);
    json_t *text = is_start ? command_entry_brief(entry) : NULL;
    if (!text)
        return;
    if (json_object_size(commands) == COMMANDS_MAX)
        json_object_del(commands, json_object_iter_key(json_object_iter(commands)));
    json_object_set_new(commands, key,
                        json_pack("{s:o, s:s}", "text", text, "startedAt", line->time));
}

static void note_line(json_t *summary, const struct log_line *line)
{
    json_t *view = json_object_get(summary, "view");

    if (str_equal(line->event, "command") || str_equal(line->event, "result")) {
        json_auto_t *entry = log_line_parse(line);
        note_command(json_object_get(summary, "commands"), line, entry);
    } else if (str_equal(line->event, "sandbox")) {
        json_auto_t *entry = log_line_parse(line);
        if (!str_equal(json_get_text(entry, "kind", "sandbox"), "sandbox"))
            json_object_set_new(summary, "view", view_of(entry));
    } else if (str_equal(line->event, "lifecycle")) {
        json_auto_t *entry = log_line_parse(line);
        json_t *cause = json_object_get(entry, "cause");
        json_object_set(view, "cause", cause ?: json_null());
        json_object_set_new(view, "endAt", cause ? json_string(line->time) : json_null());
    }
}

/* The caller of this and the next two has the lock. */
static json_t *find_summary(const char *id)
{
    summaries = summaries ?: json_object();
    if (json_object_get(summaries, id))
        return json_object_get(summaries, id);
    if (json_object_size(summaries) == SUMMARIES_MAX)
        json_object_del(summaries, json_object_iter_key(json_object_iter(summaries)));
    json_object_set_new(summaries, id, json_pack("{s:i, s:{}}", "offset", 0, "commands"));
    return json_object_get(summaries, id);
}

static void catch_up(json_t *summary, const struct log *log, const char *id)
{
    AUTO_LOG_READER reader = {log->fd, (uint64_t)json_get_int(summary, "offset"), .sandbox = id};
    struct log_line line;
    struct error ignored; /* what could be read is shown */

    while (log_reader_next(&reader, &line, &ignored) > 0)
        note_line(summary, &line);
    json_object_set_new(summary, "offset", json_integer((json_int_t)reader.offset));
}

static json_t *view_summary(json_t *summary, const struct sandbox_log_info *info)
{
    json_t *view = json_deep_copy(json_object_get(summary, "view")), *newest = NULL, *command;
    bool has_end = json_is_string(json_object_get(view, "endAt"));
    bool has_ended = has_end || info->has_ended;
    const char *seq;

    json_object_foreach (json_object_get(summary, "commands"), seq, command)
        newest = has_ended ? NULL : command;
    json_object_set_new(view, "state", json_string(has_ended ? "ended" : "running"));
    json_object_set_new(view, "owner", json_string(info->owner));
    json_object_set_new(view, "command", json_deep_copy(newest) ?: json_null());
    if (has_ended && !has_end) /* `cloche mcp` was killed */
        json_object_set_new(view, "endAt", json_string(clock_format(info->changed_ms).text));
    return view;
}

/* NULL unless it is known to have ended, after which its log does not change. */
static json_t *find_last_view(const char *id)
{
    pthread_mutex_lock(&lock);
    json_t *view = json_deep_copy(json_object_get(json_object_get(summaries, id), "last_view"));
    pthread_mutex_unlock(&lock);
    return view;
}

static json_t *read_view(const char *id)
{
    struct sandbox_log_info info;
    struct error ignored;
    AUTO_LOG(log);

    if (sandbox_log_open(&log, &this_host.home, id, NULL, &info, &ignored) < 0 ||
        !(info.is_mcp || info.is_run || *info.task))
        return NULL;
    pthread_mutex_lock(&lock);
    json_t *summary = find_summary(id);
    catch_up(summary, &log, id);
    json_t *view = view_summary(summary, &info);
    if (info.has_ended)
        json_object_set_new(summary, "last_view", json_deep_copy(view));
    pthread_mutex_unlock(&lock);
    return view;
}

json_t *mcp_views_find(const char *id, const char *owner)
{
    json_auto_t *view = find_last_view(id) ?: read_view(id);

    return !owner || str_equal(json_get_text(view, "owner", ""), owner) ? json_incref(view) : NULL;
}

/* Adds those that have had entries in the last day. Only the logs that have changed since the last
 * call are opened. */
static int add_recent(json_t *ids, struct error *err)
{
    static _Atomic int64_t listed_ms;
    static json_t *recent; /* by id, when its log last changed */
    int64_t now_ms = clock_date_ms(), oldest_ms = now_ms - ENDED_SHOWN_MS;
    const struct sandbox_log_filter filter = {
        .since_ms = MAX(MIN(listed_ms, now_ms) - MTIME_SLACK_MS, oldest_ms)};
    AUTO(sandbox_log_list_done) struct sandbox_log_list logs = {0};
    json_t *changed_ms;
    const char *id;
    void *next;

    int r = sandbox_log_list(&this_host.home, &filter, &logs, err);
    if (r < 0)
        return r;
    pthread_mutex_lock(&lock);
    recent = recent ?: json_object();
    for (size_t i = 0; i < logs.count; i++) {
        const struct sandbox_log_info *info = &logs.items[i];
        if (info->is_mcp || info->is_run)
            json_object_set_new(recent, info->id, json_integer(info->changed_ms));
    }
    listed_ms = now_ms;
    json_object_foreach_safe (recent, next, id, changed_ms) {
        if (json_integer_value(changed_ms) < oldest_ms)
            json_object_del(recent, id);
        else
            json_object_set_new(ids, id, json_true());
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

int mcp_views_list(const char *owner, bool has_ended_too, json_t *views, struct error *err)
{
    json_auto_t *ids = usage_find_attached();
    const char *id;
    json_t *unused;

    live_runs_list(ids);
    int r = has_ended_too ? add_recent(ids, err) : 0;
    if (r < 0)
        return r;
    json_object_foreach (ids, id, unused) {
        json_auto_t *view = mcp_views_find(id, owner);
        if (view && (has_ended_too || str_equal(json_get_text(view, "state", ""), "running")))
            json_array_append(views, view);
    }
    return 0;
}
