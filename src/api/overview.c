#include "api/overview.h"

#include "api/lists.h"
#include "api/mcp_views.h"
#include "api/query.h"
#include "api/usage.h"
#include "api/views.h"
#include "base/clock.h"
#include "state/commands.h"
#include "state/db.h"
#include "state/ended.h"
#include "state/telemetry.h"
#include "tiers/tier.h"

#include <inttypes.h>

static json_t *view_amounts(uint64_t cpu_milli, uint64_t memory_bytes, uint64_t disk_bytes)
{
    return json_pack("{s:f, s:I, s:I}", "cpus", (double)cpu_milli / 1000, "memory",
                     (json_int_t)memory_bytes, "disk", (json_int_t)disk_bytes);
}

/* A virtual machine takes a little more from the host than its guest can use. */
static json_t *view_usage(const struct usage_reading *reading, const json_t *view)
{
    const json_t *limits = json_object_get(view, "limits");

    return view_amounts(reading->cpu_milli,
                        MIN(reading->memory_bytes, (uint64_t)json_get_int(limits, "memory")),
                        MIN(reading->disk_bytes, (uint64_t)json_get_int(limits, "disk")));
}

/* 0 if it has no end in view. */
static int64_t end_date_ms(const struct record *record)
{
    if (record->state == RECORD_ENDED)
        return record->ended_ms;
    return record_is_drained(record) ? record->drained_end_ms : record_due_ms(record);
}

/* Adds its session to `sessions`, if it is running. */
static json_t *view_record(const struct record *record, json_t *sessions)
{
    const struct limits *limits = &record->limits;
    const struct tier *tier = NULL;
    bool is_running = record_is_running(record);
    int64_t end_ms = end_date_ms(record);
    struct error ignored;

    tier_find_engine(record->engine, &tier, &ignored);
    if (is_running)
        json_object_set_new(sessions, record->id, json_string(record->session));
    return json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:s, s:O, s:s?, s:o, s:o?, s:s?, s:o, s:o?}", "sandboxID",
        record->id, "kind", "sandbox", "state", record_listed_state(record), "owner", record->owner,
        "template", record->alias, "isolation", tier ? tier->name : "", "metadata",
        record->metadata, "taskID", *record->task ? record->task : NULL, "startedAt",
        view_date(record->started_ms), "endAt", end_ms ? view_date(end_ms) : NULL, "cause",
        record->state == RECORD_ENDED ? ending_name(record->cause) : NULL, "limits",
        view_amounts(limits->cpu_milli, limits->memory_bytes, limits->disk_bytes), "command",
        is_running ? commands_current(record->id) : NULL);
}

static void add_usage(json_t *view)
{
    struct usage_sample sample;

    bool is_known = str_equal(json_get_text(view, "state", ""), "running") &&
                    usage_latest(json_get_text(view, "sandboxID", ""), &sample);
    json_object_set_new(view, "usage", is_known ? view_usage(&sample.reading, view) : json_null());
}

/* Appends one more than the page holds, if there are so many. */
static int list_records(const struct client *client, const struct page *page, bool has_ended_too,
                        json_t *views, struct error *err)
{
    json_auto_t *sessions = json_object();
    json_auto_t *texts = NULL;

    /* As text, so that the database is free for others while they are parsed. */
    int r = db_run(
        "SELECT doc AS text, started_ms, id FROM all_sandboxes WHERE (?6 OR NOT is_remote) AND "
        "(?1 OR owner = ?2) AND (started_ms, id) < (?3, ?4) UNION ALL "
        "SELECT doc, started_ms, id FROM ended WHERE ?7 AND (?1 OR owner = ?2) AND "
        "(started_ms, id) < (?3, ?4) AND id NOT IN (SELECT id FROM all_sandboxes) "
        "ORDER BY started_ms DESC, id DESC LIMIT ?5 + 1",
        json_pack("[b, s, I, s, I, b, b]", client->sees_all, client->owner, page->after_ms,
                  page->after_id, (json_int_t)page->limit, lists_want_remote(client),
                  has_ended_too),
        &texts, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        json_auto_t *doc = json_loads(json_text_at(texts, i), 0, NULL);
        AUTO_RECORD(record);
        if (record_read(doc, &record, err) < 0) /* which must not hide the others */
            telemetry_trouble(NULL, err->text);
        else
            json_array_append_new(views, view_record(&record, sessions));
    }
    usage_sample_new(sessions);
    return 0;
}

static int64_t start_date_ms(const json_t *view)
{
    int64_t date_ms = 0;

    clock_parse(json_get_text(view, "startedAt", ""), &date_ms);
    return date_ms;
}

static bool comes_after(const json_t *view, const char *date, const char *id)
{
    int order = strcmp(json_get_text(view, "startedAt", ""), date);

    return order < 0 || (order == 0 && strcmp(json_get_text(view, "sandboxID", ""), id) < 0);
}

static void insert_in_order(json_t *views, json_t *view)
{
    const char *date = json_get_text(view, "startedAt", "");
    const char *id = json_get_text(view, "sandboxID", "");
    size_t low = 0;

    for (size_t high = json_array_size(views); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (comes_after(json_array_get(views, middle), date, id))
            high = middle;
        else
            low = middle + 1;
    }
    json_array_insert(views, low, view);
}

static int list_views(const struct client *client, const struct page *page, bool has_ended_too,
                      json_t *views, struct error *err)
{
    const struct date_text after = clock_format(page->after_ms);
    json_auto_t *of_mcp = json_array();

    int r = lists_want_remote(client) ? storage->refresh(STORAGE_SANDBOXES, err) : 0;
    if (r < 0)
        return r;
    r = list_records(client, page, has_ended_too, views, err);
    if (r < 0)
        return r;
    r = mcp_views_list(client_scope(client), has_ended_too, of_mcp, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(of_mcp); i++) {
        if (comes_after(json_array_get(of_mcp, i), after.text, page->after_id))
            insert_in_order(views, json_array_get(of_mcp, i));
    }
    return 0;
}

int overview_list(struct client *client, struct error *err)
{
    json_auto_t *views = json_array();
    bool has_ended_too = false;
    char header[128] = "";
    struct page page;

    int r = lists_read_page(client->link.reader.head.text, NODE_OVERVIEW_PAGE_MAX, &page, err);
    if (r < 0)
        return r;
    if (page.ascending)
        return err_set(err, -ENOTSUP, "this list has the newest first; leave out order");
    r = query_flag(client, "all", &has_ended_too, err);
    if (r < 0)
        return r;
    r = list_views(client, &page, has_ended_too, views, err);
    if (r < 0)
        return r;

    const json_t *last = json_array_get(views, page.limit - 1);
    if (json_array_size(views) > page.limit)
        snprintf(header, sizeof(header), "X-Next-Token: %" PRId64 "_%s\r\n", start_date_ms(last),
                 json_get_text(last, "sandboxID", ""));
    while (json_array_size(views) > page.limit)
        json_array_remove(views, json_array_size(views) - 1);
    for (size_t i = 0; i < json_array_size(views); i++)
        add_usage(json_array_get(views, i));
    http_link_answer(&client->link, 200, json_incref(views), header);
    return 0;
}

static int find_record(const char *id, struct record *record, struct error *err)
{
    int r = storage_load_own(id, record, err);
    if (r < 0 || record_exists(record))
        return r;
    r = storage->find_elsewhere(id, record, err);
    if (r < 0 || record_exists(record))
        return r;
    return ended_load(id, NULL, record, err);
}

static int find_view(const struct client *client, json_t **ret_view, struct error *err)
{
    const char *owner = client_scope(client);
    json_auto_t *sessions = json_object();
    AUTO_RECORD(record);

    int r = find_record(client->id, &record, err);
    if (r < 0)
        return r;
    if (!record_exists(&record))
        *ret_view = mcp_views_find(client->id, owner);
    else if (!owner || str_equal(record.owner, owner))
        *ret_view = view_record(&record, sessions);
    if (!*ret_view)
        return ended_refuse(client->id, owner, -ENOENT, err);
    if (record_exists(&record))
        usage_sample_new(sessions);
    else
        json_decref(usage_find_attached()); /* which samples a new one */
    return 0;
}

int overview_get(struct client *client, struct error *err)
{
    json_t *view = NULL;

    int r = find_view(client, &view, err);
    if (r < 0)
        return r;
    add_usage(view);
    return client_answer(client, 200, view);
}

int overview_get_usage(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer history = {0};
    json_auto_t *view = NULL;

    int r = find_view(client, &view, err);
    if (r < 0)
        return r;
    usage_history(client->id, &history);
    const struct usage_sample *samples = (const void *)history.data;
    json_t *points = json_array();
    for (size_t i = 0; i < history.len / sizeof(*samples); i++) {
        json_t *point = view_usage(&samples[i].reading, view);
        json_object_set_new(point, "time", view_date(samples[i].date_ms));
        json_array_append_new(points, point);
    }
    return client_answer(client, 200, points);
}
