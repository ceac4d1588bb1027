/* A long-lived sandbox's task and labels. */
#pragma once

#include "api/api.h"

/* Sets them from a create's metadata. A snapshot's task can only give way to one of its sub-tasks.
 */
int tracing_read_metadata(const struct client *client, json_t *record, struct error *err);
/* Whether the first task is the second, or beneath it. */
bool tracing_is_within(const char *task, const char *ancestor);

/* Sets the policy of a sandbox that has a task: what is asked, within the grant. */
int tracing_narrow(json_t *record, json_t *asked, struct error *err);

/* The "from" of a sandbox that is made from this saved record. */
json_t *tracing_origin(const json_t *saved);
/* Logs a change, if the sandbox has a task. */
int tracing_note(const json_t *record, const char *change, struct error *err);

/* The route that gives a running sandbox's labels, and adds to them. */
int tracing_label(struct client *client, struct error *err);
