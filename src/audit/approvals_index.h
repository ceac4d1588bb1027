/* Which approvals may be waiting, so that listing them opens no other log. The logs decide.
 *
 *     asking/ID      an empty file, whose modification time is when the question expires
 *
 * Both functions work through the monitor of a process that has one.
 */
#pragma once

#include "base/json.h"
#include "base/paths.h"

/* An `expires_ms` of 0 removes it. With a NULL `home`, it opens the state folder itself. */
int approvals_index_set(const struct home *home, const char *id, int64_t expires_ms,
                        struct error *err);
/* Appends the ids to an array, and removes those that have expired. */
int approvals_index_list(const struct home *home, json_t *ids, struct error *err);
