/* Where records, snapshots, keys, secrets and templates are kept: here, or in a cluster's store.
 *
 * The server picks one table of operations as it starts. The cluster's table uses the local one for
 * whatever lies on this node, so a running sandbox's record is always in state.db. All of these
 * block. Those that look for a record leave it as RECORD_NONE if there is none.
 */
#pragma once

#include "base/paths.h"
#include "state/stored_secrets.h"
#include "wire/node.h"

#include <stdatomic.h>

enum storage_list {
    STORAGE_SANDBOXES,
    STORAGE_SNAPSHOTS,
};

struct storage {
    bool is_shared; /* other nodes use it too, and asking it takes a round trip */

    /* A sandbox that this host does not have. -EXDEV if another node has it. */
    int (*find_elsewhere)(const char *id, struct record *record, struct error *err);
    /* `durably` waits for the disk. Other changes outlast the server, but maybe not the host. */
    int (*put)(struct record *record, bool durably, struct error *err);
    int (*remove)(const struct record *record, struct error *err);
    /* Brings the views all_sandboxes or all_snapshots of state.db up to date. */
    int (*refresh)(enum storage_list list, struct error *err);

    /* Whether its saved state is on this host and should be in the store; and moving it there. */
    bool (*wants)(const struct record *record);
    int (*hand_over)(struct record *record, struct error *err);
    /* For a record in the store: before this node starts it, and after. put() undoes a claim. */
    int (*claim)(struct record *record, struct error *err);
    int (*confirm)(struct record *record, struct error *err);

    /* Saved state in the store. The first fills the folder that `record` names. */
    int (*fetch_archive)(const char *archive, const struct record *record, struct error *err);
    void (*remove_archive)(const char *archive);

    int (*load_snapshot)(const char *owner, const char *name, struct record *snapshot,
                         struct error *err);
    /* Sends it to the store if that wants it. Overwrites one of its name that is in that place. */
    int (*put_snapshot)(struct record *snapshot, struct error *err);
    int (*remove_snapshot)(const struct record *snapshot, struct error *err);

    /* Gives {"owner", "approver"}, or NULL. */
    int (*find_key)(const char *hash, json_t **ret_key, struct error *err);
    /* `quota` is a number, or NULL to leave the owner's as it is. */
    int (*add_key)(const char *hash, const char *owner, bool is_approver, json_t *quota,
                   struct error *err);
    /* Gives an array of {"owner", "maxSandboxes", "keys"}. */
    int (*list_owners)(json_t **ret_owners, struct error *err);
    /* With all its keys. -ENOENT, without a message, if there is no such owner. */
    int (*remove_owner)(const char *owner, struct error *err);

    /* The console's links and sessions. Each `ret_pass` gets NULL if there is none. */
    int (*add_pass)(const char *name, json_t *pass, struct error *err);
    int (*find_pass)(const char *name, json_t **ret_pass, struct error *err);
    /* Removes it too. Of several that take one at once, on any nodes, only one gets it. */
    int (*take_pass)(const char *name, json_t **ret_pass, struct error *err);
    /* Of those whose names begin so, removes all but the latest. */
    int (*trim_passes)(const char *prefix, size_t kept, struct error *err);

    /* Brings an owner's part of the table `secrets` up to date. The next two leave it so. */
    int (*refresh_secrets)(const char *owner, struct error *err);
    /* -ESTALE if another node has changed the secret since it was read, or has taken its name. */
    int (*put_secret)(const struct stored_secret *secret, struct error *err);
    int (*remove_secret)(const struct stored_secret *secret, struct error *err);

    /* Fetches the templates that other nodes have built. */
    int (*pull_templates)(struct error *err);
    /* The same for one name on the host, and only if the store's has changed. */
    int (*pull_template)(const char *name, struct error *err);
};

extern const struct storage storage_local, storage_cluster;

struct this_host {
    struct home home;
    uint64_t max_sandboxes;
    uint64_t min_free_bytes;
    bool keeps_logs;                 /* of sandboxes that have no task */
    const struct cluster *cluster;   /* NULL unless this is a node */
    char node[NODE_NAME_DIGITS + 1]; /* empty unless this is a node */
    atomic_bool is_draining;
};

/* Both are set before the first thread starts. */
extern const struct storage *storage;
extern struct this_host this_host;

/* The record of a sandbox on this host, as it is now. */
int storage_load_own(const char *id, struct record *record, struct error *err);
