/* A long-lived sandbox's task and labels. */
#pragma once

#include "api/api.h"

/* Sets them from a create's metadata. A snapshot's task can only give way to one of its sub-tasks.
 */
int log_tasks_read_metadata(const struct client *client, json_t *record, struct error *err);
/* Whether the task `id` is `ancestor`, or beneath it. */
bool log_tasks_is_within(const char *id, const char *ancestor);

/* Sets the policy of a sandbox that has a task: what is asked, within the grant. */
int log_tasks_narrow(json_t *record, json_t *asked, struct error *err);

/* The "from" of a sandbox that is made from this saved record. */
json_t *log_tasks_origin(const json_t *saved);
/* Logs a change, if the sandbox has a task. */
int log_tasks_note(const json_t *record, const char *change, struct error *err);

/* The route that gives a running sandbox's labels, and adds to them. */
int log_tasks_label(struct client *client, struct error *err);
