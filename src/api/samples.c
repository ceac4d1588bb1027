#include "api/samples.h"

#include "base/clock.h"
#include "client/http_peer.h"
#include "state/db.h"

#define SAMPLES_KEPT 500
#define USAGE_MAX_BYTES 256

static int ask_usage(const struct record *record, json_t **ret_usage, struct error *err)
{
    const struct http_request request = {"GET", .target = "/cloche/usage"};
    struct http_peer peer = http_peer_of_session(&this_host.home, record->session);
    AUTO_HTTP_LINK(link);

    peer.user = "root";
    int r = http_peer_ask(&peer, &request, NULL, &link, err);
    if (r < 0)
        return r;
    if (http_peer_read_json(&peer, &link, USAGE_MAX_BYTES, ret_usage, err) < 0)
        return err_set(err, -EIO, "the sandbox's report is malformed");
    return 0;
}

/* The figures are the guest's own word, and so are kept within its limits. */
static json_t *sample_of(const json_t *usage, const struct limits *limits, json_int_t now_s)
{
    json_int_t memory = (json_int_t)limits->memory_bytes, disk = (json_int_t)limits->disk_bytes;
    json_int_t cpus = (json_int_t)howmany(limits->cpu_milli, 1000);
    json_int_t files = MIN(MAX(json_get_int(usage, "files"), 0), disk);
    json_int_t resident = MIN(MAX(json_get_int(usage, "memory"), 0), memory);
    double busy = 100 * json_number_value(json_object_get(usage, "cpus")) / (double)cpus;

    return json_pack("{s:s, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp",
                     clock_format(1000 * now_s).text, "timestampUnix", now_s, "cpuCount", cpus,
                     "cpuUsedPct", MIN(MAX(busy, 0), 100), "memUsed", MIN(resident + files, memory),
                     "memTotal", memory, "memCache", files, "diskUsed", files, "diskTotal", disk);
}

static int take_sample(const struct record *record, struct error *err)
{
    json_auto_t *usage = NULL;

    int r = ask_usage(record, &usage, err);
    if (r < 0)
        return r;
    json_int_t now_s = clock_date_ms() / 1000;
    json_t *sample = sample_of(usage, &record->limits, now_s);
    r = db_run("INSERT OR REPLACE INTO samples VALUES (?, ?, ?)",
               json_pack("[s, I, o]", record->id, now_s, sample), NULL, err);
    if (r < 0)
        return r;
    return db_run("DELETE FROM samples WHERE rowid IN (SELECT rowid FROM samples "
                  "WHERE sandbox = ? ORDER BY at_s DESC LIMIT -1 OFFSET ?)",
                  json_pack("[s, i]", record->id, SAMPLES_KEPT), NULL, err);
}

int samples_get(struct client *client, struct error *err)
{
    AUTO_FREE char *start = http_query(client->link.reader.head.text, "start");
    AUTO_FREE char *end = http_query(client->link.reader.head.text, "end");
    json_auto_t *samples = NULL;
    AUTO_HOLD(hold);

    int r = client_hold(client, &hold, err);
    if (r < 0)
        return r;
    AUTO(record_done) struct record record = record_copy(&hold.record);
    hold_release(&hold); /* a guest that stalls must not hold up its own killing */
    if (record_is_running(&record)) {
        r = take_sample(&record, err);
        if (r < 0)
            return r;
    }
    r = db_run("SELECT doc FROM samples WHERE sandbox = ? AND at_s BETWEEN ? AND ? ORDER BY at_s",
               json_pack("[s, I, I]", client->id, strtoll(start ?: "", NULL, 10),
                         end ? strtoll(end, NULL, 10) : LLONG_MAX),
               &samples, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, json_incref(samples));
}
