#include "api/samples.h"

#include "api/query.h"
#include "api/usage.h"
#include "base/clock.h"

#define SANDBOXES_MAX 100 /* in one request, as on E2B */

static json_t *view_sample(const struct usage_sample *sample, const struct limits *limits)
{
    const struct usage_reading *reading = &sample->reading;
    uint64_t cpus = howmany(limits->cpu_milli, 1000);
    uint64_t memory = MIN(reading->memory_bytes, limits->memory_bytes);
    json_int_t date_s = sample->date_ms / 1000;

    return json_pack("{s:s, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp",
                     clock_format(1000 * date_s).text, "timestampUnix", date_s, "cpuCount",
                     (json_int_t)cpus, "cpuUsedPct",
                     MIN((double)reading->cpu_milli / 10 / (double)cpus, 100), "memUsed",
                     (json_int_t)memory, "memTotal", (json_int_t)limits->memory_bytes, "memCache",
                     (json_int_t)MIN(reading->cache_bytes, limits->memory_bytes - memory),
                     "diskUsed", (json_int_t)MIN(reading->disk_bytes, limits->disk_bytes),
                     "diskTotal", (json_int_t)limits->disk_bytes);
}

static json_t *view_history(const struct record *record, uint64_t start_s, uint64_t end_s)
{
    AUTO_BUFFER struct buffer history = {0};
    json_t *views = json_array();

    usage_history(record->id, &history);
    const struct usage_sample *samples = (const void *)history.data;
    for (size_t i = 0; i < history.len / sizeof(*samples); i++) {
        uint64_t date_s = (uint64_t)samples[i].date_ms / 1000;
        if (date_s >= start_s && date_s <= end_s)
            json_array_append_new(views, view_sample(&samples[i], &record->limits));
    }
    return views;
}

int samples_get(struct client *client, struct error *err)
{
    uint64_t start_s = 0, end_s = UINT64_MAX;
    AUTO_HOLD(hold);

    int r = query_number(client, "start", &start_s, err);
    if (r < 0)
        return r;
    r = query_number(client, "end", &end_s, err);
    if (r < 0)
        return r;
    r = client_hold_record(client, &hold, err);
    if (r < 0)
        return r;
    AUTO(record_done) struct record record = record_copy(&hold.record);
    hold_release(&hold);
    if (record_is_running(&record))
        usage_sample_now(record.id, record.session);
    else if (record_is_hibernated(&record))
        usage_sample_hibernated(&record);
    return client_answer(client, 200, view_history(&record, start_s, end_s));
}

static int add_latest(const struct client *client, const char *id, json_t *views, struct error *err)
{
    struct usage_sample sample;
    AUTO_RECORD(record);

    int r = storage_load_own(id, &record, err);
    if (r < 0)
        return r;
    if (!record_seems_running(&record) ||
        !str_equal(record.owner, client_scope(client) ?: record.owner))
        return 0;
    json_auto_t *sessions = json_pack("{s:s}", record.id, record.session);
    if (record_is_hibernated(&record))
        usage_sample_hibernated(&record);
    else
        usage_sample_new(sessions);
    if (usage_latest(id, &sample))
        json_object_set_new(views, id, view_sample(&sample, &record.limits));
    return 0;
}

int samples_get_latest(struct client *client, struct error *err)
{
    AUTO_FREE char *ids = query_text(client, "sandbox_ids");
    json_auto_t *views = json_object();
    size_t count = 0;

    if (!ids)
        return err_set(err, -EINVAL, "give sandbox_ids, with commas between them");
    for (char *rest = ids, *id; (id = strsep(&rest, ","));) {
        if (++count > SANDBOXES_MAX)
            return err_set(err, -EINVAL, "give at most %d sandbox_ids", SANDBOXES_MAX);
        int r = add_latest(client, id, views, err);
        if (r < 0)
            return r;
    }
    return client_answer(client, 200, json_pack("{s:O}", "sandboxes", views));
}
