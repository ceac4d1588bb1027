/* Paused sandboxes and snapshots in a cluster's store, where they belong to no node.
 *
 * sandboxes/ID is {"node", "record", "claimed_ms"}, and changes hands only by conditional writes:
 *
 *     pause     {node, record}  >  the node forgets it  >  {record}
 *     resume    {record}  >  {node, record, claimed_ms}  >  it starts  >  {node}
 *
 * Whichever step a node dies at, at most one can run the sandbox. A record that has been loaded
 * from there has its `etag`. A node's own record is unsettled while the store may have a copy of
 * it.
 */
#pragma once

#include "state/storage.h"

/* Gives the record if it is there for the taking, and RECORD_NONE if the store knows of no such
 * sandbox. -EXDEV if another node has it, whose name `holder` then gets, unless that is NULL. */
int remote_records_find(const char *id, struct record *record, char holder[NODE_NAME_DIGITS + 1],
                        struct error *err);

/* Moves a paused sandbox of this node's to the store. */
int remote_records_put(struct record *record, struct error *err);
/* These take a record that remote_records_find() gave. -EXDEV if another node has come first. */
int remote_records_update(struct record *record, struct error *err);
int remote_records_claim(struct record *record, struct error *err);
int remote_records_confirm(struct record *record, struct error *err);
/* For such a record, or an unsettled one. */
int remote_records_delete(const struct record *record, struct error *err);

/* Finishes or undoes what this node was doing with a sandbox when it stopped. `own` is the node's
 * record of it, and may be RECORD_NONE. -EXDEV if the sandbox has since become another's. */
int remote_records_settle(const char *id, struct record *own, struct error *err);

int remote_records_load_snapshot(const char *owner, const char *name, struct record *snapshot,
                                 struct error *err);
int remote_records_put_snapshot(struct record *snapshot, struct error *err);
int remote_records_delete_snapshot(const struct record *snapshot, struct error *err);

/* Brings the table remote_records, from which lists are made, up to date with the store. */
int remote_records_refresh(enum storage_list list, struct error *err);
