/* The sandboxes that have ended in the last day, and why.
 *
 * Each has its last record, without its variables, with the state "ended", a "cause" and
 * "ended_ms".
 */
#pragma once

#include "api/api.h"
#include "client/ending.h"

/* A failure to note it is only logged, since the sandbox must end all the same. */
void ended_add(const json_t *record, enum ending ending, int64_t date_ms);
void ended_remove(const char *id);
/* Forgets the oldest. */
void ended_prune(void);

/* Gives NULL unless it has ended, and `client` may see it. Anybody may if that is NULL. */
int ended_load(const char *id, const struct client *client, json_t **ret_record, struct error *err);
/* Says that the sandbox was not found, and why, if that is known. Returns `code`. */
int ended_refuse(const char *id, const struct client *client, int code, struct error *err);
