/* What can happen to a sandbox. The caller holds it, and on a failure its record is left as it was.
 *
 * Each step is ordered so that a crash leaves either the old state or the new one, and at worst a
 * session or a folder that no record names. recovery.c removes those.
 */
#pragma once

#include "state/hold.h"

#define DEFAULT_TIMEOUT_MS (INT64_C(300) * 1000)

/* As hold_take(), but also looks in a cluster's store. */
int lifecycle_look_up(struct hold *hold, const char *id, struct error *err);
/* The same, and wakes it as lifecycle_wake() does. */
int lifecycle_find(struct hold *hold, const char *id, struct error *err);

/* Makes `record` the settings of a new sandbox that is to start from the snapshot. */
int lifecycle_copy_snapshot(const struct record *snapshot, struct record *record,
                            struct error *err);
/* Gives a RECORD_NEW its id and its tokens, and starts it. */
int lifecycle_create(struct record *record, bool has_private_ports, struct error *err);
/* `cause` is ENDING_KILLED or ENDING_EXPIRED. */
int lifecycle_end(const struct record *record, enum ending cause, struct error *err);
/* The same for a copy that should not be on this node, of which nothing is remembered. */
int lifecycle_discard(const struct record *record, struct error *err);

/* Where memory cannot be saved, `memory` freezes it instead. */
int lifecycle_pause(struct hold *hold, bool memory, struct error *err);
/* The last step of a pause: hands it to a cluster's store, if it belongs there. */
int lifecycle_move_to_store(struct hold *hold, struct error *err);
/* After a step that was cut short: makes its session run or stay frozen, as the record says. */
void lifecycle_reconcile(const struct record *record);
int lifecycle_resume(struct hold *hold, int64_t timeout_ms, struct error *err);
/* The same, if it is paused with its memory and was created with autoResume. */
int lifecycle_resume_on_use(struct hold *hold, struct error *err);

/* For a drain: saves it by the best means that its tier has, and hands it to any store. */
int lifecycle_evacuate(struct hold *hold, struct error *err);
/* Resumes it if it is hibernated or a drain has paused it, with the end that it had before. */
int lifecycle_wake(struct hold *hold, struct error *err);

/* Whether its tier can save memory at all. */
bool lifecycle_saves_memory(const struct record *record);
/* Makes `snapshot`, which has no name yet. The sandbox runs on, and its record is not changed.
 * One that is not made `durably` is only for forks that start at once. */
int lifecycle_capture(const struct record *record, bool memory, bool durably,
                      struct record *snapshot, struct error *err);
/* Gives the sandbox a snapshot's memory or files. It keeps its id, its settings and its timeout.
 * The held record may be that of one that has ended, which then runs again. */
int lifecycle_roll_back(struct hold *hold, const struct record *snapshot, struct error *err);

int lifecycle_draw_id(struct record *record, struct error *err);
