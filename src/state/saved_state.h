/* The memory or the files that a record's `saved` names. */
#pragma once

#include "client/sandbox_snapshot.h"
#include "client/saved.h"
#include "state/record.h"

/* The result points into the record. */
struct saved saved_of(const struct record *record);

/* Sets `saved` and `labels` in `record`, a copy of a running sandbox's. The rest is as for
 * sandbox_snapshot_write(). */
int saved_create(struct record *record, bool memory, unsigned flags, struct error *err);
/* Does nothing if the record has none. */
void saved_remove(const struct record *record);

/* While `ret_fd` is open, the second of these waits. It is -1 for one in a cluster's store. -ENOENT
 * if it has been removed. */
int saved_hold_snapshot(const struct record *snapshot, int *ret_fd, struct error *err);
void saved_remove_snapshot(const struct record *snapshot);

/* Copies it from the cluster's store to a new folder. Even if this fails, `record` then names only
 * that folder, which the caller removes. */
int saved_fetch(struct record *record, struct error *err);

/* What the monitor needs in order to move it to or from the store. */
void saved_put_transfer(struct buffer *buf, const struct record *record);

/* Puts saved files into the session that the record names. */
int saved_restore_files(const struct record *record, struct error *err);
