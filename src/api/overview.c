#include "api/overview.h"

#include "api/lists.h"
#include "api/mcp_views.h"
#include "api/overview_items.h"
#include "api/query.h"
#include "base/clock.h"
#include "state/db.h"
#include "state/ended.h"
#include "state/telemetry.h"

#include <inttypes.h>

/* Appends one more than the page holds, if there are so many. */
static int list_records(const struct client *client, const struct page *page, bool has_ended_too,
                        json_t *items, struct error *err)
{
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
        json_t *item = NULL;
        if (overview_item_of_doc(json_text_at(texts, i), &item, err) < 0)
            telemetry_trouble(NULL, err->text); /* which must not hide the others */
        else
            json_array_append_new(items, item);
    }
    return 0;
}

static int64_t start_date_ms(const json_t *item)
{
    int64_t date_ms = 0;

    clock_parse(overview_item_get(item, "startedAt"), &date_ms);
    return date_ms;
}

static bool comes_after(const json_t *item, const char *date, const char *id)
{
    int order = strcmp(overview_item_get(item, "startedAt"), date);

    return order < 0 || (order == 0 && strcmp(overview_item_get(item, "sandboxID"), id) < 0);
}

static void insert_in_order(json_t *items, json_t *item)
{
    const char *date = overview_item_get(item, "startedAt");
    const char *id = overview_item_get(item, "sandboxID");
    size_t low = 0;

    for (size_t high = json_array_size(items); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (comes_after(json_array_get(items, middle), date, id))
            high = middle;
        else
            low = middle + 1;
    }
    json_array_insert(items, low, item);
}

static int list_items(const struct client *client, const struct page *page, bool has_ended_too,
                      json_t *items, struct error *err)
{
    const struct date_text after = clock_format(page->after_ms);
    json_auto_t *of_mcp = json_array();

    int r = lists_want_remote(client) ? storage->refresh(STORAGE_SANDBOXES, err) : 0;
    if (r < 0)
        return r;
    r = list_records(client, page, has_ended_too, items, err);
    if (r < 0)
        return r;
    r = mcp_views_list(client_scope(client), has_ended_too, of_mcp, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(of_mcp); i++) {
        json_auto_t *item = overview_item_of_mcp(json_array_get(of_mcp, i));
        if (item && comes_after(item, after.text, page->after_id))
            insert_in_order(items, item);
    }
    return 0;
}

static int send_json(struct client *client, const struct buffer *text, const char *headers,
                     struct error *err)
{
    if (text->failed)
        return err_set(err, -ENOMEM, "out of memory");
    http_link_begin(&client->link, 200, "application/json", (int64_t)text->len, headers);
    http_link_write(&client->link, text->data, text->len);
    return 0;
}

/* So that a sandbox has figures from its first moment. */
static void sample_new(const json_t *items)
{
    json_auto_t *sessions = json_object();

    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        json_t *session = json_object_get(item, "session");
        if (session)
            json_object_set(sessions, overview_item_get(item, "sandboxID"), session);
    }
    usage_sample_new(sessions);
}

int overview_list(struct client *client, struct error *err)
{
    json_auto_t *items = json_array();
    AUTO_BUFFER struct buffer text = {0};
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
    r = list_items(client, &page, has_ended_too, items, err);
    if (r < 0)
        return r;

    const json_t *last = json_array_get(items, page.limit - 1);
    if (json_array_size(items) > page.limit)
        snprintf(header, sizeof(header), "X-Next-Token: %" PRId64 "_%s\r\n", start_date_ms(last),
                 overview_item_get(last, "sandboxID"));
    sample_new(items);
    buffer_put(&text, "[", 1);
    for (size_t i = 0; i < MIN(json_array_size(items), page.limit); i++) {
        buffer_put(&text, ",", i > 0);
        overview_item_put(&text, json_array_get(items, i));
    }
    buffer_put(&text, "]", 1);
    return send_json(client, &text, header, err);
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

static int find_item(const struct client *client, json_t **ret_item, struct error *err)
{
    const char *owner = client_scope(client);
    AUTO_RECORD(record);

    int r = find_record(client->id, &record, err);
    if (r < 0)
        return r;
    json_auto_t *of_mcp = record_exists(&record) ? NULL : mcp_views_find(client->id, owner);
    if (!of_mcp && (!record_exists(&record) || !str_equal(record.owner, owner ?: record.owner)))
        return ended_refuse(client->id, owner, -ENOENT, err);
    *ret_item = of_mcp ? overview_item_of_mcp(of_mcp) : overview_item_of_record(&record);
    if (!*ret_item)
        return err_set(err, -ENOMEM, "out of memory");
    json_auto_t *items = json_pack("[O]", *ret_item);
    sample_new(items);
    if (of_mcp)
        json_decref(usage_find_attached()); /* which samples a new one */
    return 0;
}

int overview_get(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *item = NULL;

    int r = find_item(client, &item, err);
    if (r < 0)
        return r;
    overview_item_put(&text, item);
    return send_json(client, &text, "", err);
}

int overview_get_usage(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer history = {0};
    AUTO_BUFFER struct buffer text = {0};
    json_auto_t *item = NULL;

    int r = find_item(client, &item, err);
    if (r < 0)
        return r;
    usage_history(client->id, &history);
    const struct usage_sample *samples = (const void *)history.data;
    buffer_put(&text, "[", 1);
    for (size_t i = 0; i < history.len / sizeof(*samples); i++) {
        buffer_printf(&text, "%s{\"time\":\"%s\",", i ? "," : "",
                      clock_format(samples[i].date_ms).text);
        overview_item_put_reading(&text, item, &samples[i].reading);
        buffer_put(&text, "}", 1);
    }
    buffer_put(&text, "]", 1);
    return send_json(client, &text, "", err);
}
