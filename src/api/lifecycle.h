/* What can happen to a sandbox. The caller holds it, and on a failure its record is left as it was.
 *
 * Each step is ordered so that a crash leaves either the old state or the new one, and at worst a
 * session or a folder that no record names. recovery.c removes those.
 */
#pragma once

#include "api/record.h"

/* Starts a new sandbox from the settings in `record`: from its "saved" if it has one, which stays.
 */
int lifecycle_create(json_t *record, struct error *err);
int lifecycle_kill(const json_t *record, struct error *err);

/* Where memory cannot be saved, `memory` freezes it instead. */
int lifecycle_pause(struct hold *hold, bool memory, struct error *err);
/* `body` may have a "timeout". */
int lifecycle_resume(struct hold *hold, const json_t *body, struct error *err);

/* Whether its tier can save memory at all. */
bool lifecycle_saves_memory(const json_t *record);
/* Returns a copy of the record with its "saved". The sandbox runs on. */
int lifecycle_capture(const json_t *record, bool memory, bool durably, json_t **ret_copy,
                      struct error *err);
/* Gives the sandbox a snapshot's memory or files. It keeps its id, its settings and its timeout. */
int lifecycle_roll_back(struct hold *hold, const json_t *snapshot, struct error *err);
