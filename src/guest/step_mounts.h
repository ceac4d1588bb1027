/* The mounts of a build's step. What they show is in the image that the step boots, beneath
 * GUEST_STEP_FILES, so that it is read in place and only what changes is on the sandbox's disk. */
#pragma once

#include "guest/guest.h"

/* `list` is as wire/protocol.h describes, or "". The system must be an overlay. */
int step_mounts_mount(struct guest *guest, const char *list, struct error *err);

/* Whether that is there only for the mounts' sake, and so is none of the step's changes. */
bool step_mounts_hide(const struct guest *guest, const char *path);
