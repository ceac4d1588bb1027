#include "api/views.h"

#include "api/tokens.h"
#include "base/clock.h"
#include "client/sandbox.h"
#include "run/host_mounts.h"
#include "tiers/tier.h"

json_t *view_date(int64_t date_ms)
{
    return json_string(clock_format(date_ms).text);
}

static json_t *notice(const struct record *record)
{
    const struct tier *tier = NULL;
    struct error ignored;

    if (record->has_no_disk)
        return json_string(SANDBOX_NO_DISK);
    if (!record->mounts || tier_find_engine(record->engine, &tier, &ignored) < 0)
        return NULL;
    return tier->shares_folders ? NULL : json_sprintf(MOUNTS_NOT_SHARED_BY, tier->name);
}

static json_t *view_common(const struct record *record)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:o*}", "sandboxID", record->id,
                     "templateID", record->alias, "alias", record->alias, "clientID", "cloche",
                     "envdVersion", ENVD_VERSION, "cpuCount",
                     (json_int_t)howmany(record->limits.cpu_milli, 1000), "memoryMB",
                     (json_int_t)(record->limits.memory_bytes / MIB), "notice", notice(record));
}

/* So that get_host() gives a name that leads here. */
static json_t *domain(void)
{
    if (api.port && !api.is_secure && str_equal(api.domain, "localhost"))
        return json_sprintf("%s:%u", api.domain, api.port);
    return json_string(api.domain);
}

json_t *view_handle(const struct record *record)
{
    json_t *view = view_common(record);

    json_object_set_new(view, "envdAccessToken", json_string(record->token));
    json_object_set_new(view, "trafficAccessToken", json_string(traffic_token_of(record).text));
    json_object_set_new(view, "domain", domain());
    return view;
}

json_t *view_listed(const struct record *record)
{
    bool is_moving = record->state == RECORD_DRAINED_STORED;
    int64_t expiry_ms = record_seems_running(record) ? 0 : record_due_ms(record);
    json_t *view = view_common(record);
    const struct tier *tier = NULL;
    struct error ignored;

    tier_find_engine(record->engine, &tier, &ignored);
    json_object_set_new(view, "state", json_string(record_listed_state(record)));
    json_object_set_new(view, "startedAt", view_date(record->started_ms));
    json_object_set_new(view, "endAt",
                        view_date(is_moving ? record->drained_end_ms : record->end_ms));
    json_object_set_new(view, "diskSizeMB",
                        json_integer((json_int_t)(record->limits.disk_bytes / MIB)));
    json_object_set(view, "metadata", record->metadata);
    json_object_set_new(view, "pausedRetentionSeconds",
                        record->retention_s ? json_integer(record->retention_s) : json_null());
    json_object_set_new(view, "expiresAt", expiry_ms ? view_date(expiry_ms) : json_null());
    json_object_set_new(view, "volumeMounts", json_array());
    json_object_set_new(view, "isolation", json_string(tier ? tier->name : ""));
    json_object_set_new(view, "engine", json_string(record->engine));
    if (record_is_hibernated(record))
        json_object_set_new(view, "hibernated", json_true());
    if (*record->task)
        json_object_set_new(view, "taskID", json_string(record->task));
    return view;
}

json_t *view_ended(const struct record *record)
{
    json_t *view = view_listed(record);

    json_object_set_new(view, "cause", json_string(ending_name(record->cause)));
    json_object_set_new(view, "endedAt", view_date(record->ended_ms));
    return view;
}

/* Each host's rules as one. */
static json_t *view_rules(const struct record *record)
{
    json_t *rules = json_object();

    for (size_t i = 0; i < json_array_size(record->headers); i++) {
        const json_t *header = json_array_get(record->headers, i);
        const char *host = json_get_text(header, "host", "");
        const char *shown = json_get_text(header, "shown", NULL);

        if (!json_object_get(rules, host))
            json_object_set_new(rules, host, json_pack("[{s:{s:{}}}]", "transform", "headers"));
        const json_t *rule = json_array_get(json_object_get(rules, host), 0);
        json_t *headers = json_object_get(json_object_get(rule, "transform"), "headers");
        if (shown)
            json_object_set_new(headers, json_get_text(header, "name", ""), json_string(shown));
    }
    return rules;
}

json_t *view_detail(const struct record *record)
{
    json_t *view = view_listed(record);
    json_auto_t *network = json_deep_copy(record->network) ?: json_object();

    if (traffic_token_is_needed(record))
        json_object_set_new(network, "allowPublicTraffic", json_false());
    if (record->headers)
        json_object_set_new(network, "rules", view_rules(record));
    json_object_set_new(view, "envdAccessToken", json_string(record->token));
    json_object_set_new(view, "domain", domain());
    json_object_set(view, "allowInternetAccess", record->internet ?: json_null());
    if (json_object_size(network) > 0)
        json_object_set(view, "network", network);
    json_object_set_new(view, "lifecycle",
                        json_pack("{s:b, s:s}", "autoResume", record->auto_resume, "onTimeout",
                                  record->auto_pause ? "pause" : "kill"));
    return view;
}

json_t *view_snapshot(const struct record *snapshot)
{
    json_t *names = snapshot->is_named ? json_pack("[s]", snapshot->name) : json_array();

    return json_pack("{s:s, s:o, s:o, s:s, s:b}", "snapshotID", snapshot->name, "createdAt",
                     view_date(snapshot->started_ms), "names", names, "sandboxID", snapshot->source,
                     "memory", snapshot->saved.memory);
}
