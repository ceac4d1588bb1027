/* One sandbox in the overview. The part of an item that seldom changes is kept as text, because
 * reading a record and writing it out is most of the cost of a long list.
 *
 * An item is {"view", "text"}, with "session" if it is running and has a record, or with "command"
 * if it is of `cloche mcp`. Threads share items, so none is ever changed.
 */
#pragma once

#include "api/usage.h"
#include "state/record.h"

/* These return NULL if there is no memory. */
json_t *overview_item_of_record(const struct record *record);
/* Takes a view from api/mcp_views.h, and changes it. */
json_t *overview_item_of_mcp(json_t *view);
/* For a record's stored form. */
int overview_item_of_doc(const char *doc, json_t **ret_item, struct error *err);

/* A member of its view, or "". */
const char *overview_item_get(const json_t *item, const char *key);

/* Appends it as JSON, with its usage and its command as they are now. */
void overview_item_put(struct buffer *out, const json_t *item);
/* Appends the members "cpus", "memory" and "disk" of one of its samples. */
void overview_item_put_reading(struct buffer *out, const json_t *item,
                               const struct usage_reading *reading);
