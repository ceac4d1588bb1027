/* The file that holds the warm interpreter's heap, for every sandbox of one snapshot.
 *
 * The guest sends it just before the snapshot, and maps it privately from then on; see
 * guest/agent/heap.c. The host never looks at what it says. It lies beside the runtime's files, in
 * the snapshot and in each saved session that descends from that, so none depends on another.
 */
#pragma once

#include "tiers/engine.h"

/* Sets `heap_fd` to the file in the launch's `state_dir`, if there is one, or to a new one. */
int heap_file_open(struct launch *launch, bool creates, struct error *err);
/* Adds the file, if the launch has one, to a folder in which the runtime has saved the session. */
int heap_file_save(const struct launch *launch, const char *folder, struct error *err);
