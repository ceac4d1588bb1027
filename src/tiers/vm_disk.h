/* An image as a virtual machine's disk: one uncompressed EROFS file, made on first use.
 *
 * Guests read it through the host's page cache, which holds one copy for them all.
 */
#pragma once

#include "tiers/engine.h"

/* A snapshot's own link to the disk. Its guest has cached that very file's layout. */
#define VM_SNAPSHOT_DISK "disk"

/* Links the disk that the guest has into the folder that it is being saved to. */
int vm_disk_link(const struct launch *launch, const char *folder, struct error *err);

/* The disk for a guest that is about to boot. Links it into the state folder, if there is one. */
int vm_disk_prepare(const struct launch *launch, char path[PATH_MAX], struct error *err);
