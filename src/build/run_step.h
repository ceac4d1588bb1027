/* A RUN step: one command in a sandbox of its own, whose changes then go into the image. */
#pragma once

#include "build/stage.h"
#include "tiers/tier.h"

/* `order` is {"argv", "env", "user", "cwd"}. Its changes come from the cache if it `may_reuse`. */
int run_step(struct stage *stage, const struct tier *tier, const json_t *order, bool may_reuse,
             struct error *err);
