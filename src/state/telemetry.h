/* What the server tells of its sandboxes: lines of JSON on standard error, the counters behind
 * /metrics, and entries in a sandbox's own log or its task's. */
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
    EVENT_HIBERNATED, /* this and the next are in no sandbox's log */
    EVENT_WOKEN,
    EVENT_COUNT,
};

/* Tells all three. `problem` may be NULL. */
void telemetry_event(enum event event, const struct record *record, const char *problem);
/* The same, for an end. */
void telemetry_end(const struct record *record, enum ending cause, int64_t date_ms);
/* A failure of work that no client is waiting for. `sandbox` may be NULL. */
void telemetry_trouble(const char *sandbox, const char *problem);
/* Counts it, and logs it if there is a `problem`. */
void telemetry_request(const struct http_head *request, unsigned status, const char *problem);

/* These write only to the log, and fail only for a task's. */
int telemetry_log_change(const struct record *record, const char *change, struct error *err);
int telemetry_log_labels(const struct record *record, unsigned labels, struct error *err);
/* These write only to an own log. A task's fails closed when it is full, and so is spared them. */
void telemetry_log_timeout(const struct record *record);
void telemetry_log_fork(const struct record *origin, const char *copy);
void telemetry_log_failed_create(const struct record *record, const char *problem);

/* The fields of the "lifecycle" entries that end a log. */
json_t *telemetry_describe_end(enum ending cause, int64_t date_ms);
json_t *telemetry_describe_failure(const char *problem);

/* Appends the counters, in Prometheus's text format. */
int telemetry_put_metrics(struct buffer *out, struct error *err);
