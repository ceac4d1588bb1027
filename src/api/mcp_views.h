/* The sandboxes of `cloche mcp` and of the API's runs, as api/overview.h shows them. They have no
 * records, so all that is known of one comes from its log. */
#pragma once

#include "base/json.h"

/* Appends those that are running, and with `has_ended_too` those that ended in the last day.
 * `owner` may be NULL. */
int mcp_views_list(const char *owner, bool has_ended_too, json_t *views, struct error *err);
/* NULL unless it is such a sandbox, and `owner`'s. */
json_t *mcp_views_find(const char *id, const char *owner);
