/* A folder for a runtime that insists on making its own disk file, with a name.
 *
 * It exists only while the guest starts, and is locked meanwhile. So a keeper that is killed just
 * then leaves one that the next sweep can tell from those in use.
 */
#pragma once

#include "tiers/engine.h"

int disk_folder_create(struct launch *launch, char path[PATH_MAX], struct error *err);
/* Removes the folder, if there is one, and keeps its file as the launch's disk. */
void disk_folder_remove(struct launch *launch);
void disk_folder_sweep(const struct home *home);
