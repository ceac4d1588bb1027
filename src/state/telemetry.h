/* What the server tells of its sandboxes: lines of JSON on standard error, the counters behind
 * /metrics, and entries in the log of a sandbox's task. */
#pragma once

#include "http/head.h"
#include "state/record.h"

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

/* Tells all three. `problem` may be NULL. */
void telemetry_event(enum event event, const struct record *record, const char *problem);
/* A failure of work that no client is waiting for. `sandbox` may be NULL. */
void telemetry_trouble(const char *sandbox, const char *problem);
/* Counts it, and logs it if there is a `problem`. */
void telemetry_request(const struct http_head *request, unsigned status, const char *problem);

/* These write only to the task's log, and do nothing for a sandbox that has no task. */
int telemetry_tell_task(const struct record *record, const char *change, struct error *err);
int telemetry_tell_task_labels(const struct record *record, unsigned labels, struct error *err);

/* Appends the counters, in Prometheus's text format. */
int telemetry_put_metrics(struct buffer *out, struct error *err);
