#include "api/e2b_logs.h"

#include "api/log_routes.h"
#include "api/query.h"
#include "audit/entry_text.h"
#include "base/clock.h"
#include "base/io.h"

#include <inttypes.h>

#define PAGE_MAX 1000
#define FIELD_MAX_BYTES (4 * KIB)

static const char *const level_names[] = {"debug", "info", "warn", "error"};

struct search {
    uint64_t limit;
    unsigned is_backward, level;
    char *text;
    /* Where to begin, including that place. */
    uint64_t date_ms, seq;
};

static void search_done(struct search *search)
{
    free(search->text);
}

/* E2B's fields are all text. */
static json_t *view_fields(json_t *entry)
{
    json_t *fields = json_object(), *value;
    const char *key;

    json_object_foreach (entry, key, value) {
        AUTO_FREE char *dumped =
            json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        AUTO_FREE char *text = strndup(dumped ?: json_string_value(value) ?: "", FIELD_MAX_BYTES);
        if (text && !str_equal(key, "time") && !str_equal(key, "previous"))
            json_object_set_new(fields, key, json_text(text));
    }
    return fields;
}

/* NULL unless it is wanted. */
static json_t *view_entry(const struct search *search, const struct log_line *line)
{
    json_auto_t *entry = log_line_parse(line);
    enum entry_level level = entry_level(entry);
    AUTO_BUFFER struct buffer message = {0};

    if (!entry || level < search->level)
        return NULL;
    entry_put_text(&message, entry);
    if (!buffer_text(&message) || !strstr((char *)message.data, search->text ?: ""))
        return NULL;
    return json_pack("{s:o, s:o, s:o, s:s, s:o}", "id", json_sprintf("%" PRIu64, line->seq),
                     "timestamp", json_text(line->time), "message", json_text((char *)message.data),
                     "level", level_names[level], "fields", view_fields(entry));
}

struct place {
    uint64_t offset;
    struct log_line line; /* without its text */
};

/* Finds the lines that lie beyond the search's beginning, and parses none. */
static int find_places(const struct search *search, struct log_reader *reader,
                       struct buffer *places, struct error *err)
{
    const struct date_text date = clock_format((int64_t)search->date_ms);
    struct place place;
    int r;

    while ((r = log_reader_next(reader, &place.line, err)) > 0) {
        int order = strcmp(place.line.time, date.text);
        place.offset = reader->offset - place.line.len;
        if (search->is_backward ? order <= 0 && place.line.seq <= search->seq
                                : order >= 0 && place.line.seq >= search->seq)
            buffer_put(places, &place, sizeof(place));
    }
    return places->failed ? err_set(err, -ENOMEM, "out of memory") : r;
}

/* Appends one more than the limit, if there are so many. */
static int find_entries(const struct client *client, const struct search *search, json_t *views,
                        struct error *err)
{
    AUTO_BUFFER struct buffer places = {0};
    AUTO_BUFFER struct buffer text = {0};
    AUTO_LOG_READER reader = {0};
    AUTO_LOG(log);

    int r = log_routes_open(client, &log, &reader, err);
    if (r < 0)
        return r;
    r = find_places(search, &reader, &places, err);
    if (r < 0)
        return r;
    size_t count = places.len / sizeof(struct place);
    for (size_t i = 0; i < count && json_array_size(views) <= search->limit; i++) {
        struct place *place =
            (struct place *)places.data + (search->is_backward ? count - 1 - i : i);
        if (!buffer_reserve(&text, place->line.len) ||
            read_exactly_at(log.fd, text.data, place->line.len, place->offset) < 0)
            return err_sys(err, "read the sandbox's log");
        place->line.text = (char *)text.data;
        json_t *view = view_entry(search, &place->line);
        if (view)
            json_array_append_new(views, view);
    }
    return 0;
}

static int read_limit(const struct client *client, struct search *search, struct error *err)
{
    search->limit = PAGE_MAX;
    int r = query_number(client, "limit", &search->limit, err);
    search->limit = MIN(search->limit ?: PAGE_MAX, PAGE_MAX);
    return r;
}

int e2b_logs_get(struct client *client, struct error *err)
{
    json_auto_t *views = json_array();
    struct search search = {0};

    int r = read_limit(client, &search, err);
    if (r < 0)
        return r;
    r = query_number(client, "start", &search.date_ms, err);
    if (r < 0)
        return r;
    r = find_entries(client, &search, views, err);
    if (r < 0)
        return r;
    json_array_remove(views, search.limit);

    /* Each line is a flat object, which is what E2B's older command line parses. */
    json_t *lines = json_array();
    for (size_t i = 0; i < json_array_size(views); i++) {
        json_t *view = json_array_get(views, i);
        json_auto_t *flat = json_copy(json_object_get(view, "fields"));
        json_object_update(flat, view);
        json_object_del(flat, "fields");
        AUTO_FREE char *line = json_dumps(flat, JSON_COMPACT);
        json_array_append_new(lines, json_pack("{s:O, s:s}", "timestamp",
                                               json_object_get(view, "timestamp"), "line", line));
    }
    return client_answer(client, 200, json_pack("{s:o, s:O}", "logs", lines, "logEntries", views));
}

static int read_search(const struct client *client, struct search *search, struct error *err)
{
    *search = (struct search){.is_backward = true, .text = query_text(client, "search")};
    int r = read_limit(client, search, err);
    if (r < 0)
        return r;
    r = query_choice(client, "direction", "forward|backward", &search->is_backward, err);
    if (r < 0)
        return r;
    r = query_choice(client, "level", "debug|info|warn|error", &search->level, err);
    if (r < 0)
        return r;
    search->seq = search->date_ms = search->is_backward ? INT64_MAX : 0;
    r = query_number(client, "cursor", &search->date_ms, err);
    if (r < 0)
        return r;
    return query_number(client, "pageCursor", &search->seq, err);
}

int e2b_logs_get_v2(struct client *client, struct error *err)
{
    AUTO(search_done) struct search search = {0};
    json_auto_t *views = json_array();

    int r = read_search(client, &search, err);
    if (r < 0)
        return r;
    r = find_entries(client, &search, views, err);
    if (r < 0)
        return r;
    json_t *answer = json_pack("{s:O, s:O*}", "logs", views, "nextCursor",
                               json_object_get(json_array_get(views, search.limit), "id"));
    json_array_remove(views, search.limit);
    return client_answer(client, 200, answer);
}
