/* Paused sandboxes and snapshots in a cluster's store, where they belong to no node.
 *
 * sandboxes/ID is {"node", "record", "claimed_ms"}, and changes hands only by conditional writes:
 *
 *     pause     {node, record}  >  the node forgets it  >  {record}
 *     resume    {record}  >  {node, record, claimed_ms}  >  it starts  >  {node}
 *
 * Whichever step a node dies at, at most one can run the sandbox. A record that has been loaded
 * from there has its "etag". A node's own is "unsettled" while the store may have a copy of it.
 */
#pragma once

#include "api/api.h"

#define REMOTE_RECORDS_SANDBOXES "sandboxes/"
#define REMOTE_RECORDS_SNAPSHOTS "snapshots/"

/* Returns 0 with the record if it is there for the taking, and with NULL if the store knows of no
 * such sandbox. -EXDEV if another node has it, whose name `holder` then gets, unless that is NULL.
 */
int remote_records_find(const char *id, json_t **ret_record, char holder[NODE_NAME_DIGITS + 1],
                        struct error *err);

/* Moves a paused sandbox of this node's to the store. */
int remote_records_put(json_t *record, struct error *err);
/* These take a record that remote_records_find() gave. -EXDEV if another node has come first. */
int remote_records_update(json_t *record, struct error *err);
int remote_records_claim(json_t *record, struct error *err);
int remote_records_confirm(json_t *record, struct error *err);
/* For that or an unsettled one. */
int remote_records_delete(const json_t *record, struct error *err);

/* Finishes or undoes what this node was doing with a sandbox when it stopped. `own` is its record
 * of it, or NULL. -EXDEV if the sandbox has since become another's. */
int remote_records_settle(const char *id, json_t *own, struct error *err);

/* NULL if there is none. */
int remote_records_load_snapshot(const char *owner, const char *name, json_t **ret_snapshot,
                                 struct error *err);
int remote_records_put_snapshot(json_t *snapshot, struct error *err);
int remote_records_delete_snapshot(const json_t *snapshot, struct error *err);

/* Brings the table `remote_records`, by which lists are made, up to date with the keys that begin
 * so. */
int remote_records_refresh(const char *prefix, struct error *err);
