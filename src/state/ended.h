/* The sandboxes that have ended in the last day, and why. Each has its last record, without its
 * variables. */
#pragma once

#include "state/record.h"

/* A failure to note it is only logged, since the sandbox must end all the same. */
void ended_add(const struct record *record, enum ending cause, int64_t date_ms);
void ended_remove(const char *id);
/* Forgets the oldest. */
void ended_prune(void);

/* Gives RECORD_NONE unless it has ended and is `owner`'s. A NULL `owner` stands for anybody. */
int ended_load(const char *id, const char *owner, struct record *record, struct error *err);
/* Says that the sandbox was not found, and why, if `owner` may know that. Returns `code`. */
int ended_refuse(const char *id, const char *owner, int code, struct error *err);
