#include "api/overview_items.h"

#include "api/views.h"
#include "state/commands.h"
#include "tiers/tier.h"

#include <inttypes.h>
#include <pthread.h>

#define KEPT_MAX 2048
#define KEPT_DOC_MAX_BYTES (8 * KIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *kept; /* items, by their records' whole text, so that none can be out of date */

static json_t *item_of(json_t *view)
{
    AUTO_FREE char *text = json_dumps(view, JSON_COMPACT | JSON_ENSURE_ASCII);

    return json_pack("{s:O, s:s}", "view", view, "text", text);
}

/* 0 if it has no end in view. */
static int64_t end_date_ms(const struct record *record)
{
    if (record->state == RECORD_ENDED)
        return record->ended_ms;
    return record_is_drained(record) ? record->drained_end_ms : record_due_ms(record);
}

json_t *overview_item_of_record(const struct record *record)
{
    const struct limits *limits = &record->limits;
    const struct tier *tier = NULL;
    int64_t end_ms = end_date_ms(record);
    struct error ignored;

    tier_find_engine(record->engine, &tier, &ignored);
    json_auto_t *view = json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:s, s:O, s:s?, s:o, s:o?, s:s?, s:{s:f, s:I, s:I}}",
        "sandboxID", record->id, "kind", "sandbox", "state", record_listed_state(record), "owner",
        record->owner, "template", record->alias, "isolation", tier ? tier->name : "", "metadata",
        record->metadata, "taskID", *record->task ? record->task : NULL, "startedAt",
        view_date(record->started_ms), "endAt", end_ms ? view_date(end_ms) : NULL, "cause",
        record->state == RECORD_ENDED ? ending_name(record->cause) : NULL, "limits", "cpus",
        (double)limits->cpu_milli / 1000, "memory", (json_int_t)limits->memory_bytes, "disk",
        (json_int_t)limits->disk_bytes);
    if (record_is_hibernated(record))
        json_object_set_new(view, "hibernated", json_true());
    json_t *item = item_of(view);
    if (record_is_running(record))
        json_object_set_new(item, "session", json_string(record->session));
    return item;
}

json_t *overview_item_of_mcp(json_t *view)
{
    json_t *command = json_incref(json_object_get(view, "command"));

    json_object_del(view, "command");
    json_t *item = item_of(view);
    json_object_set_new(item, "command", command);
    return item;
}

static void keep(const char *doc, json_t *item)
{
    if (strlen(doc) > KEPT_DOC_MAX_BYTES)
        return;
    pthread_mutex_lock(&lock);
    kept = kept ?: json_object();
    if (json_object_size(kept) == KEPT_MAX)
        json_object_del(kept, json_object_iter_key(json_object_iter(kept)));
    json_object_set_nocheck(kept, doc, item);
    pthread_mutex_unlock(&lock);
}

int overview_item_of_doc(const char *doc, json_t **ret_item, struct error *err)
{
    AUTO_RECORD(record);

    pthread_mutex_lock(&lock);
    *ret_item = json_incref(json_object_get(kept, doc));
    pthread_mutex_unlock(&lock);
    if (*ret_item)
        return 0;

    json_auto_t *parsed = json_loads(doc, 0, NULL);
    int r = record_read(parsed, &record, err);
    if (r < 0)
        return r;
    *ret_item = overview_item_of_record(&record);
    if (!*ret_item)
        return err_set(err, -ENOMEM, "out of memory");
    keep(doc, *ret_item);
    return 0;
}

const char *overview_item_get(const json_t *item, const char *key)
{
    return json_get_text(json_object_get(item, "view"), key, "");
}

/* A virtual machine takes a little more from the host than its guest can use, and a guest can lie.
 */
void overview_item_put_reading(struct buffer *out, const json_t *item,
                               const struct usage_reading *reading)
{
    const json_t *limits = json_object_get(json_object_get(item, "view"), "limits");

    buffer_printf(out,
                  "\"cpus\":%" PRIu64 ".%03" PRIu64 ",\"memory\":%" PRIu64 ",\"disk\":%" PRIu64,
                  reading->cpu_milli / 1000, reading->cpu_milli % 1000,
                  MIN(reading->memory_bytes, (uint64_t)json_get_int(limits, "memory")),
                  MIN(reading->disk_bytes, (uint64_t)json_get_int(limits, "disk")));
}

static void put_text(struct buffer *out, const char *text)
{
    buffer_put(out, text, strlen(text));
}

void overview_item_put(struct buffer *out, const json_t *item)
{
    const json_t *text = json_object_get(item, "text");
    const char *id = overview_item_get(item, "sandboxID");
    struct usage_sample sample;

    buffer_put(out, json_string_value(text), json_string_length(text) - strlen("}"));
    bool is_awake = str_equal(overview_item_get(item, "state"), "running") &&
                    !json_object_get(json_object_get(item, "view"), "hibernated");
    if (is_awake && usage_latest(id, &sample)) {
        put_text(out, ",\"usage\":{");
        overview_item_put_reading(out, item, &sample.reading);
        put_text(out, "},\"command\":");
    } else {
        put_text(out, ",\"usage\":null,\"command\":");
    }
    json_auto_t *command = json_object_get(item, "session")
                               ? commands_current(id)
                               : json_incref(json_object_get(item, "command"));
    AUTO_FREE char *dumped =
        json_is_object(command) ? json_dumps(command, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    put_text(out, dumped ?: "null");
    put_text(out, "}");
}
