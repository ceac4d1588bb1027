/* A saved session in the store: the archive saved/NAME, with the image and the runtime copy that it
 * needs.
 *
 * A file that its folder shares with others, as a virtual machine's disk is shared, is stored once.
 */
#pragma once

#include "client/saved.h"
#include "cluster/s3.h"

/* It is stored under its folder's name. `runtime_copy` may be empty. */
int saved_transfer_send(const struct cluster *cluster, const struct home *home,
                        const struct saved *saved, const char *runtime_copy, struct error *err);
/* Creates the folder that `saved` names, whole or not at all. */
int saved_transfer_fetch(const struct cluster *cluster, const struct home *home, const char *name,
                         const struct saved *saved, const char *runtime_copy, struct error *err);
int saved_transfer_delete(const struct cluster *cluster, const char *name, struct error *err);

/* Adds to the object `needed`, as keys, the archives that a sandbox's or a snapshot's record needs.
 */
int saved_transfer_list(const struct cluster *cluster, const json_t *record, json_t *needed,
                        struct error *err);
