/* A RUN step: one command in a sandbox of its own, whose changes then go into the image. */
#pragma once

#include "build/run_mounts.h"

/* `order` is {"argv", "env", "user", "cwd"}. It may have "network", "mounts" and "proxies", as a
 * parsed step does. */
int run_step(struct progress *progress, const json_t *order, struct error *err);

/* Runs the command for what it leaves in its caches, if it succeeds. The stage stays as it is. */
int run_for_caches(const struct stage *stage, const struct tier *tier, const json_t *order,
                   struct run_mounts *mounts, struct error *err);
