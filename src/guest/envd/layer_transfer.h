/* Saves and restores a session's files, in the form that wire/layer.h describes. */
#pragma once

#include "guest/envd/call.h"

/* The folders of the scratch space that hold all that a session writes, and where each is seen. */
#define SCRATCH_PART_COUNT 5
extern const char *const scratch_parts[SCRATCH_PART_COUNT][2];

int layer_save(struct call *call, struct error *err);
/* What a build's step has changed in its cache mounts, which the other leaves out. */
int layer_save_step_caches(struct call *call, struct error *err);
/* Into a sandbox of the same image that has just begun. */
int layer_restore(struct call *call, struct error *err);
