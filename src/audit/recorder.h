/* Adds to sandboxes' own logs from any thread, within the bounds of audit/log_budget.h.
 *
 * Nothing here can fail a request: what cannot be written is counted, and the counts are written
 * later by a thread that this starts. Each function releases `fields`.
 */
#pragma once

#include "audit/sandbox_log.h"

/* Makes the log; see sandbox_log_create(). It takes the id, the owner and the kind from `info`. */
int recorder_begin(const struct home *home, const struct sandbox_log_info *info, unsigned labels,
                   json_t *fields, struct error *err);

/* From now on only recorder_end() writes anything. Call it before the first thread starts. */
void recorder_turn_off(void);

/* Does nothing for a sandbox that has no log. */
void recorder_add(const struct home *home, const char *id, const char *event, unsigned labels,
                  json_t *fields);

/* A command's entry may be written late, so its number is not known here. This returns a mark, or
 * NULL if there is no log. Give that to the next function, or else json_decref() it. */
json_t *recorder_add_command(const struct home *home, const char *id, unsigned labels,
                             json_t *fields);
/* For a command whose entry has been found in the log. */
json_t *recorder_mark_of(uint64_t seq);
/* Sets the "command" field. Releases `mark`, which may be NULL. */
void recorder_add_result(const struct home *home, const char *id, json_t *mark, json_t *fields);

/* Writes what waits, and then a "lifecycle" entry of `fields`, which have the "cause". Does nothing
 * if the log has ended already. */
void recorder_end(const struct home *home, const char *id, json_t *fields);
/* Writes what waits, as far as the budget allows. A NULL `id` writes all of every log's, for an
 * exit. */
void recorder_flush(const char *id);
/* Writes all that waits, before the log leaves this host. */
void recorder_finish(const char *id);
