/* An image as a virtual machine's disk: an EROFS file for each layer, made on first use, and joined
 * as wire/vm_layers.h says.
 *
 * Guests read them through the host's page cache, which holds one copy for them all. A snapshot has
 * its own links to them, because its guest has cached the layout of those very files.
 */
#pragma once

#include "tiers/engine.h"

/* Both fill in the launch's layer_fds. The first is for a guest that is about to boot, and links
 * them into the state folder, if there is one. The second takes them from there. */
int vm_disk_prepare(struct launch *launch, struct error *err);
int vm_disk_load(struct launch *launch, struct error *err);

/* Links the files that the guest has into the folder that it is being saved to. */
int vm_disk_link(const struct launch *launch, const char *folder, struct error *err);
/* The layer whose file has that name in such a folder, or NULL. */
const struct layer_name *vm_disk_layer_of(const struct stack *stack, const char *name);
