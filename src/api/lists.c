#include "api/lists.h"

#include "api/views.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "base/units.h"
#include "client/session_link.h"
#include "state/db.h"
#include "state/recovery.h"
#include "state/telemetry.h"

#include <inttypes.h>

#define PAGE_MAX 100
#define ONE_ORDER "this list has the newest first; leave out order"

struct filter {
    char *states, *template;
    int64_t started_after_ms;
    json_t *metadata;
};

static void filter_done(struct filter *filter)
{
    free(filter->states);
    free(filter->template);
    json_decref(filter->metadata);
}

static int read_limit(const char *target, uint64_t most, uint64_t *ret_limit, struct error *err)
{
    AUTO_FREE char *text = http_query(target, "limit");
    uint64_t limit = most;

    if (text && (parse_count(text, &limit, err) < 0 || limit == 0))
        return err_set(err, -EINVAL, "limit must be a number from 1 up");
    *ret_limit = MIN(limit, most);
    return 0;
}

bool lists_has_only(const char *words, const char *known)
{
    char word[TAG_MAX + 1];

    while (tags_next(&words, word)) {
        if (!tags_include(known, word))
            return false;
    }
    return true;
}

int lists_read_limit(const char *target, uint64_t *ret_limit, struct error *err)
{
    return read_limit(target, PAGE_MAX, ret_limit, err);
}

int lists_read_page(const char *target, uint64_t most, struct page *page, struct error *err)
{
    AUTO_FREE char *order = http_query(target, "order");
    AUTO_FREE char *token = http_query(target, "nextToken");
    char *id = "_";

    *page = (struct page){most, order && str_equal(order, "asc"), 0, ""};
    if (token)
        page->after_ms = strtoll(token, &id, 10);
    else if (!page->ascending)
        page->after_ms = INT64_MAX;
    if (*id != '_')
        return err_set(err, -EINVAL, "nextToken is not one that this server gave");
    snprintf(page->after_id, sizeof(page->after_id), "%s", id + 1);
    if (order && !page->ascending && !str_equal(order, "desc"))
        return err_set(err, -EINVAL, "order must be asc or desc");
    return read_limit(target, most, &page->limit, err);
}

/* The SDKs encode each key and value twice more than the query does. */
static json_t *decode_twice(const char *text, size_t len)
{
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};

    percent_take(&once, text, len, true);
    percent_take(&twice, (char *)once.data, once.len, false);
    return json_text(buffer_text(&twice) ?: "");
}

static int read_filter(const char *target, struct filter *filter, struct error *err)
{
    AUTO_FREE char *metadata = http_query(target, "metadata");
    AUTO_FREE char *after = http_query(target, "startedAfter");
    AUTO_BUFFER struct buffer states = {0};

    /* It comes with commas, or several times over. */
    for (const char *next = strchr(target, '?'); next; next = strchr(next + 1, '&')) {
        if (!str_starts(next + 1, "state="))
            continue;
        const char *value = next + 1 + strlen("state=");
        percent_take(&states, value, strcspn(value, "&"), false);
        buffer_printf(&states, ",");
    }
    *filter = (struct filter){states.len > strlen(",") ? strdup(buffer_text(&states) ?: "") : NULL,
                              http_query(target, "template"), 0, json_object()};
    for (char *rest = metadata, *pair; (pair = strsep(&rest, "&"));) {
        const char *equals = strchr(pair, '=');
        if (*pair && !equals)
            return err_set(err, -EINVAL, "metadata must be like key=value&key=value");
        json_auto_t *key = equals ? decode_twice(pair, (size_t)(equals - pair)) : NULL;
        if (key)
            json_object_set_new(filter->metadata, json_string_value(key),
                                decode_twice(equals + 1, strlen(equals + 1)));
    }
    if (filter->states && !lists_has_only(filter->states, "running,paused"))
        return err_set(err, -EINVAL,
                       "state must be running or paused; /cloche/v1/ended has the rest");
    if (after && !clock_parse(after, &filter->started_after_ms))
        return err_set(err, -EINVAL, "startedAfter must be like 2030-01-31T12:00:00Z");
    return 0;
}

/* Its session may have gone only because it has been hibernated since its record was read. */
static bool has_died(const struct record *record)
{
    struct error ignored;
    AUTO_RECORD(now);

    if (!*record->session || session_exists(&this_host.home, record->session))
        return false;
    storage_load_own(record->id, &now, &ignored);
    return !record_exists(&now) || str_equal(now.session, record->session);
}

static bool passes(const struct filter *filter, const struct record *record)
{
    const char *key;
    json_t *value;

    json_object_foreach (filter->metadata, key, value) {
        if (!json_equal(value, json_object_get(record->metadata, key)))
            return false;
    }
    if (filter->states && !strstr(filter->states, record_listed_state(record)))
        return false;
    if (filter->template && !str_equal(filter->template, record->alias) &&
        !str_equal(filter->template, record->template))
        return false;
    if (record->started_ms < filter->started_after_ms)
        return false;
    return !has_died(record);
}

/* One page of an answer, as it is filled. */
struct sheet {
    json_t *(*view)(const struct record *record);
    uint64_t limit;
    json_t *views;
    char next[128]; /* the header that would lead to what follows the last of `views` */
    bool has_more;
};

static void sheet_done(struct sheet *sheet)
{
    json_decref(sheet->views);
}

/* `filter` may be NULL. A damaged record is logged, and does not hide the others. */
static void sheet_add(struct sheet *sheet, const json_t *doc, const struct filter *filter)
{
    AUTO_RECORD(record);
    struct error err;

    if (record_read(doc, &record, &err) < 0) {
        telemetry_trouble(NULL, err.text);
        return;
    }
    if (filter && !passes(filter, &record))
        return;
    sheet->has_more = json_array_size(sheet->views) == sheet->limit;
    if (sheet->has_more)
        return;
    json_array_append_new(sheet->views, sheet->view(&record));
    snprintf(sheet->next, sizeof(sheet->next), "X-Next-Token: %" PRId64 "_%s\r\n",
             record.started_ms, *record.name ? record.name : record.id);
}

static void sheet_send(const struct sheet *sheet, struct client *client)
{
    http_link_answer(&client->link, 200, json_incref(sheet->views),
                     sheet->has_more ? sheet->next : "");
}

static void send_page(struct client *client, const json_t *docs, uint64_t limit,
                      json_t *(*view)(const struct record *))
{
    AUTO(sheet_done) struct sheet sheet = {.view = view, .limit = limit, .views = json_array()};

    for (size_t i = 0; i < json_array_size(docs) && !sheet.has_more; i++)
        sheet_add(&sheet, json_array_get(docs, i), NULL);
    sheet_send(&sheet, client);
}

/* One record at a time: they can be large, and every other request needs the database too. */
static int send_sandboxes(struct client *client, const json_t *ids, const struct filter *filter,
                          uint64_t limit, struct error *err)
{
    AUTO(sheet_done)
    struct sheet sheet = {.view = view_listed, .limit = limit, .views = json_array()};

    for (size_t i = 0; i < json_array_size(ids) && !sheet.has_more; i++) {
        json_auto_t *doc = NULL;
        int r = db_get("SELECT doc FROM all_sandboxes WHERE id = ? LIMIT 1",
                       json_pack("[O]", json_array_get(ids, i)), &doc, err);
        if (r < 0)
            return r;
        if (doc)
            sheet_add(&sheet, doc, filter);
    }
    sheet_send(&sheet, client);
    return 0;
}

bool lists_want_remote(const struct client *client)
{
    return client->is_operator || http_get(&client->link.reader.head, NODE_REMOTE_HEADER);
}

static int refresh(const struct client *client, enum storage_list list, struct error *err)
{
    if (!lists_want_remote(client))
        return 0;
    return storage->refresh(list, err);
}

#define SELECT_SANDBOXES                                            \
    "SELECT id FROM all_sandboxes WHERE (?6 OR NOT is_remote) AND " \
    "(?1 OR owner = ?2) AND (state != 'paused' OR NOT ?3) AND "

static int list_sandboxes(struct client *client, bool is_older, struct error *err)
{
    static const char oldest_first[] =
        SELECT_SANDBOXES "(started_ms, id) > (?4, ?5) ORDER BY started_ms, id";
    static const char newest_first[] =
        SELECT_SANDBOXES "(started_ms, id) < (?4, ?5) ORDER BY started_ms DESC, id DESC";
    const char *target = client->link.reader.head.text;
    AUTO(filter_done) struct filter filter = {0};
    json_auto_t *ids = NULL;
    struct page page;

    int r = lists_read_page(target, PAGE_MAX, &page, err);
    if (r < 0)
        return r;
    r = read_filter(target, &filter, err);
    if (r < 0)
        return r;
    r = refresh(client, STORAGE_SANDBOXES, err);
    if (r < 0)
        return r;
    r = db_run(page.ascending ? oldest_first : newest_first,
               json_pack("[b, s, b, I, s, b]", client->sees_all, client->owner, is_older,
                         page.after_ms, page.after_id, lists_want_remote(client)),
               &ids, err);
    if (r < 0)
        return r;
    return send_sandboxes(client, ids, &filter, is_older ? UINT64_MAX : page.limit, err);
}

int lists_sandboxes(struct client *client, struct error *err)
{
    return list_sandboxes(client, false, err);
}

int lists_running(struct client *client, struct error *err)
{
    return list_sandboxes(client, true, err);
}

int lists_ended(struct client *client, struct error *err)
{
    json_auto_t *docs = NULL;
    struct page page;

    int r = lists_read_page(client->link.reader.head.text, PAGE_MAX, &page, err);
    if (r < 0)
        return r;
    if (page.ascending)
        return err_set(err, -ENOTSUP, ONE_ORDER);
    if (!*page.after_id)
        recovery_find_deaths();
    r = db_run(
        "SELECT doc FROM ended WHERE (?1 OR owner = ?2) AND (started_ms, id) < (?3, ?4) AND "
        "id NOT IN (SELECT id FROM sandboxes) ORDER BY started_ms DESC, id DESC LIMIT ?5 + 1",
        json_pack("[b, s, I, s, I]", client->sees_all, client->owner, page.after_ms, page.after_id,
                  (json_int_t)page.limit),
        &docs, err);
    if (r < 0)
        return r;
    send_page(client, docs, page.limit, view_ended);
    return 0;
}

int lists_snapshots(struct client *client, struct error *err)
{
    const char *target = client->link.reader.head.text;
    AUTO_FREE char *source = http_query(target, "sandboxID");
    AUTO_FREE char *name = http_query(target, "name");
    json_auto_t *docs = NULL;
    struct page page;

    int r = lists_read_page(target, PAGE_MAX, &page, err);
    if (r < 0)
        return r;
    if (page.ascending)
        return err_set(err, -ENOTSUP, ONE_ORDER);
    r = refresh(client, STORAGE_SNAPSHOTS, err);
    if (r < 0)
        return r;
    r = db_run("SELECT doc FROM all_snapshots WHERE (?7 OR NOT is_remote) AND (?1 OR owner = ?2) "
               "AND (?3 IS NULL OR doc ->> 'source' = ?3) "
               "AND (?4 IS NULL OR ?4 IN (id, id || ':default')) "
               "AND (doc ->> 'started_ms', id) < (?5, ?6) "
               "ORDER BY doc ->> 'started_ms' DESC, id DESC LIMIT ?8 + 1",
               json_pack("[b, s, s?, s?, I, s, b, I]", client->sees_all, client->owner, source,
                         name, page.after_ms, page.after_id, lists_want_remote(client),
                         (json_int_t)page.limit),
               &docs, err);
    if (r < 0)
        return r;
    send_page(client, docs, page.limit, view_snapshot);
    return 0;
}
