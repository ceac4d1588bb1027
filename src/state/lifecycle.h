/* What can happen to a sandbox. The caller holds it, and on a failure its record is left as it was.
 *
 * Each step is ordered so that a crash leaves either the old state or the new one, and at worst a
 * session or a folder that no record names. recovery.c removes those.
 */
#pragma once

#include "state/record.h"
#include "client/ending.h"

/* As hold_take(), but also looks in a cluster's store, and wakes one that a drain has paused. */
int lifecycle_find(struct hold *hold, const char *id, struct error *err);
/* The same for the sandbox in a request's path, if the client may see it. */
int hold_for_client(struct hold *hold, const struct client *client, struct error *err);

/* Starts a new sandbox from the settings in `record`: from its "saved" if it has one, which stays.
 */
int lifecycle_create(json_t *record, struct error *err);
/* `ending` is ENDING_KILLED or ENDING_EXPIRED. */
int lifecycle_end(const json_t *record, enum ending ending, struct error *err);
/* The same for a copy that should not be on this node, of which nothing is remembered. */
int lifecycle_discard(const json_t *record, struct error *err);

/* Where memory cannot be saved, `memory` freezes it instead. */
int lifecycle_pause(struct hold *hold, bool memory, struct error *err);
/* The last step of a pause: hands it to a cluster's store, if it belongs there. */
int lifecycle_move_to_store(struct hold *hold, struct error *err);
/* After a step that was cut short: makes its session run or stay frozen, as the record says. */
void lifecycle_reconcile(const json_t *record);
/* `body` may have a "timeout". */
int lifecycle_resume(struct hold *hold, const json_t *body, struct error *err);

/* For a drain: saves it by the best means that its tier has, and hands it to the store if it can.
 */
int lifecycle_evacuate(struct hold *hold, struct error *err);
int lifecycle_wake(struct hold *hold, struct error *err);
/* Whether it is saved on this node, and should be in the store. A task's log ties it to its node.
 */
bool lifecycle_belongs_in_store(const json_t *record);

/* Whether its tier can save memory at all. */
bool lifecycle_saves_memory(const json_t *record);
/* Returns a copy of the record with its "saved". The sandbox runs on. */
int lifecycle_capture(const json_t *record, bool memory, bool durably, json_t **ret_copy,
                      struct error *err);
/* Gives the sandbox a snapshot's memory or files. It keeps its id, its settings and its timeout.
 * The held record may be that of one that has ended, which then runs again. */
int lifecycle_roll_back(struct hold *hold, const json_t *snapshot, struct error *err);
