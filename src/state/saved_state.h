/* The memory or the files that a record's `saved` names. */
#pragma once

#include "client/saved.h"
#include "state/record.h"

/* The result points into the record. */
struct saved saved_of(const struct record *record);

/* Sets `saved` and `labels` in `record`, a copy of a running sandbox's. If it has the memory, the
 * sandbox is left parked. If this fails, it is left running. */
int saved_create(struct record *record, bool memory, bool durably, struct error *err);
/* Does nothing if the record has none. */
void saved_remove(const struct record *record);

/* While `ret_fd` is open, the second of these waits. It is -1 for one in a cluster's store. -ENOENT
 * if it has been removed. */
int saved_hold_snapshot(const struct record *snapshot, int *ret_fd, struct error *err);
void saved_remove_snapshot(const struct record *snapshot);

/* Copies it from the cluster's store to a new folder. Even if this fails, `record` then names only
 * that folder, which the caller removes. */
int saved_fetch(struct record *record, struct error *err);

/* Puts saved files into the session that the record names. */
int saved_restore_files(const struct record *record, struct error *err);

/* Removes the folders and the runtime copies whose names are not keys of the object `needed`. */
void saved_keep_only(const json_t *needed);
