/* The "saved" of a record. */
#pragma once

#include "api/api.h"

/* Sets it, and the "labels", in `record`, a copy of a running sandbox's. If it has the memory, the
 * sandbox is left parked. If this fails, it is left running. */
int saved_create(json_t *record, bool memory, bool durably, struct error *err);
/* Does nothing if the record has none. */
void saved_remove(const json_t *record);

/* While `ret_fd` is open, the second of these waits. It is -1 for one in a cluster's store. -ENOENT
 * if it has been removed. */
int saved_hold_snapshot(const json_t *snapshot, int *ret_fd, struct error *err);
void saved_remove_snapshot(const json_t *snapshot);

/* Copies it to the cluster's store, and makes `record` name that copy. */
int saved_send(json_t *record, struct error *err);
/* The other way, to a new folder. */
int saved_fetch(json_t *record, struct error *err);

/* Puts saved files into the session that the record names. */
int saved_restore_files(const json_t *record, struct error *err);

/* Removes what none of these records needs. */
void saved_keep_only(const json_t *records);
