/* A second lock on what the mounts and the PID namespace already deny to a task. */
#pragma once

#include "base/error.h"

/* Builds the task's ruleset for the caller's root. Leaves `ret_fd` alone if the kernel has no
 * Landlock, or only its first version, which would forbid every rename between folders. */
int landlock_build(bool writable, int *ret_fd, struct error *err);
