#include "api/samples.h"

#include "state/db.h"
#include "state/lifecycle.h"
#include "base/clock.h"
#include "client/envd_link.h"

#define SAMPLES_KEPT 500
#define USAGE_MAX_BYTES 256

/* The figures are the guest's own word, and so are kept within its limits. */
static int take_sample(const json_t *record, struct error *err)
{
    const json_t *limits = json_object_get(record, "limits");
    json_int_t memory = json_get_int(limits, "memory"), disk = json_get_int(limits, "disk"),
               cpus = howmany(json_get_int(limits, "cpu_milli"), 1000);
    AUTO_BUFFER struct buffer text = {0};
    AUTO_GUEST(link);

    int r =
        guest_ask(&link, &api.home, record_text(record, "live"),
                  &(struct guest_request){SERVICE_ENVD, "GET", "/cloche/usage?username=root", NULL},
                  err)
            ?: guest_await_answer(&link, err);
    if (r < 0 || http_link_read_all(&link, &text, USAGE_MAX_BYTES) < 0)
        return r ?: err_set(err, -EIO, "the sandbox's report is malformed");

    json_auto_t *usage = json_loads(buffer_text(&text) ?: "", 0, NULL);
    json_int_t files = MIN(MAX(json_get_int(usage, "files"), 0), disk),
               resident = MIN(MAX(json_get_int(usage, "memory"), 0), memory);
    double busy = 100 * json_number_value(json_object_get(usage, "cpus")) / (double)cpus;
    json_int_t now_s = clock_date_ms() / 1000;
    json_t *sample =
        json_pack("{s:s, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp",
                  clock_format(1000 * now_s).text, "timestampUnix", now_s, "cpuCount", cpus,
                  "cpuUsedPct", MIN(MAX(busy, 0), 100), "memUsed", MIN(resident + files, memory),
                  "memTotal", memory, "memCache", files, "diskUsed", files, "diskTotal", disk);
    const char *id = record_text(record, "id");
    return db_run("INSERT OR REPLACE INTO samples VALUES (?, ?, ?)",
                  json_pack("[s, I, o]", id, now_s, sample), NULL, err)
               ?: db_run(
                      "DELETE FROM samples WHERE rowid IN (SELECT rowid FROM samples WHERE sandbox = ? ORDER BY at_s DESC LIMIT -1 OFFSET ?)",
                      json_pack("[s, i]", id, SAMPLES_KEPT), NULL, err);
}

int samples_get(struct client *client, struct error *err)
{
    AUTO_FREE char *start = http_query(client->link.reader.head.text, "start");
    AUTO_FREE char *end = http_query(client->link.reader.head.text, "end");
    json_auto_t *samples = NULL;
    AUTO_HOLD(hold);

    int r = hold_for_client(&hold, client, err);
    json_auto_t *record = json_incref(hold.record);
    hold_release(&hold); /* a guest that stalls must not hold up its own killing */
    if (r == 0 && record_is_running(record))
        r = take_sample(record, err);
    if (r == 0)
        r = db_run(
            "SELECT doc FROM samples WHERE sandbox = ? AND at_s BETWEEN ? AND ? ORDER BY at_s",
            json_pack("[s, I, I]", client->id, strtoll(start ?: "", NULL, 10),
                      end ? strtoll(end, NULL, 10) : LLONG_MAX),
            &samples, err);
    if (r == 0)
        http_link_answer(&client->link, 200, json_incref(samples), "");
    return r;
}
