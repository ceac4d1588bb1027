/* The log, as lines of JSON on standard error, and the counters behind /metrics. */
#pragma once

#include "api/api.h"

enum event {
    EVENT_CREATED,
    EVENT_PAUSED,
    EVENT_RESUMED,
    EVENT_SNAPSHOTTED,
    EVENT_ROLLED_BACK,
    EVENT_KILLED,
    EVENT_EXPIRED,
    EVENT_LOST, /* it ended unasked; the problem is the cause */
    EVENT_FAILED,
    EVENT_COUNT,
};

/* `problem` may be NULL. */
void telemetry_event(enum event event, const json_t *record, const char *problem);
/* Of work that nobody has asked for. `sandbox` may be NULL. */
void telemetry_trouble(const char *sandbox, const char *problem);
/* Counts it, and logs it if there is a `problem`. */
void telemetry_request(const struct http_head *request, unsigned status, const char *problem);

int telemetry_metrics(struct client *client, struct error *err);
