#include "api/views.h"

#include "api/ports.h"
#include "state/record.h"
#include "base/clock.h"
#include "client/sandbox.h"
#include "tiers/tier.h"

#define ENVD_VERSION "0.6.4" /* the lowest for which the SDKs use all that envd has */

static json_t *view_common(const json_t *record)
{
    const json_t *limits = json_object_get(record, "limits");

    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:s*}", "sandboxID",
                     record_text(record, "id"), "templateID", record_text(record, "alias"), "alias",
                     record_text(record, "alias"), "clientID", "cloche", "envdVersion",
                     ENVD_VERSION, "cpuCount", howmany(json_get_int(limits, "cpu_milli"), 1000),
                     "memoryMB", json_get_int(limits, "memory") / (json_int_t)MIB, "notice",
                     record_flag(record, "has_no_disk") ? SANDBOX_NO_DISK : NULL);
}

/* So that get_host() gives a name that leads here. */
static json_t *domain(void)
{
    return api.port && !api.cluster && str_equal(api.domain, "localhost")
               ? json_sprintf("%s:%u", api.domain, api.port)
               : json_string(api.domain);
}

json_t *view_handle(const json_t *record)
{
    json_t *view = view_common(record);

    json_object_update_new(view, json_pack("{s:s, s:s, s:o}", "envdAccessToken",
                                           record_text(record, "token"), "trafficAccessToken",
                                           ports_traffic_token(record).text, "domain", domain()));
    return view;
}

json_t *view_listed(const json_t *record)
{
    int64_t expiry_ms = record_is_running(record) ? 0 : record_due_ms(record),
            retention_s = json_get_int(record, "retention_s");
    json_t *view = view_common(record);
    const struct tier *tier = NULL;
    struct error ignored;

    tier_find_engine(record_text(record, "engine"), &tier, &ignored);
    json_object_update_new(
        view, json_pack("{s:s, s:s, s:s, s:I, s:O, s:o, s:o, s:[], s:s, s:s}", "state",
                        record_text(record, "state"), "startedAt",
                        clock_format(json_get_int(record, "started_ms")).text, "endAt",
                        clock_format(json_get_int(record, "end_ms")).text, "diskSizeMB",
                        json_get_int(json_object_get(record, "limits"), "disk") / (json_int_t)MIB,
                        "metadata", json_object_get(record, "metadata"), "pausedRetentionSeconds",
                        retention_s ? json_integer(retention_s) : json_null(), "expiresAt",
                        expiry_ms ? json_string(clock_format(expiry_ms).text) : json_null(),
                        "volumeMounts", "isolation", tier ? tier->name : "", "engine",
                        record_text(record, "engine")));
    json_object_set(view, "taskID", json_object_get(record, "task"));
    return view;
}

json_t *view_ended(const json_t *record)
{
    json_t *view = view_listed(record);

    json_object_update_new(
        view, json_pack("{s:s, s:s, s:n}", "cause", record_text(record, "cause"), "endedAt",
                        clock_format(json_get_int(record, "ended_ms")).text, "expiresAt"));
    return view;
}

json_t *view_detail(const json_t *record)
{
    json_t *view = view_listed(record);
    json_auto_t *network = json_object();

    json_object_update(network, json_object_get(record, "network"));
    if (ports_are_private(record))
        json_object_set_new(network, "allowPublicTraffic", json_false());
    json_object_update_new(
        view, json_pack("{s:s, s:o, s:O?, s:O*, s:{s:b, s:s}}", "envdAccessToken",
                        record_text(record, "token"), "domain", domain(), "allowInternetAccess",
                        json_object_get(record, "internet"), "network",
                        json_object_size(network) > 0 ? network : NULL, "lifecycle", "autoResume",
                        record_flag(record, "auto_resume"), "onTimeout",
                        record_flag(record, "auto_pause") ? "pause" : "kill"));
    return view;
}

json_t *view_snapshot(const json_t *snapshot)
{
    const char *name = record_text(snapshot, "name");

    return json_pack("{s:s, s:s, s:o, s:s, s:b}", "snapshotID", name, "createdAt",
                     clock_format(json_get_int(snapshot, "started_ms")).text, "names",
                     record_flag(snapshot, "named") ? json_pack("[s]", name) : json_array(),
                     "sandboxID", record_text(snapshot, "source"), "memory",
                     record_flag(json_object_get(snapshot, "saved"), "memory"));
}
