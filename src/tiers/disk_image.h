/* A sandbox's disk as ext4 in a sparse file, for the tiers whose guest runs on Linux.
 *
 * The file has no name, so it goes with the last process that has it, however that ends.
 */
#pragma once

#include "tiers/engine.h"

/* In the folder of a snapshot or of a saved session. */
#define SAVED_DISK_IMAGE "scratch"

/* Both set the launch's disk: to an empty one of its shape, or to a copy of its state folder's. */
int disk_image_create(struct launch *launch, struct error *err);
int disk_image_load(struct launch *launch, struct error *err);

/* Copies it into `folder`. The guest must be stopped. */
int disk_image_save(const struct launch *launch, const char *folder, struct error *err);
