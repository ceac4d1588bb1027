/* Starting a keeper. */
#pragma once

#include "tiers/tier.h"

/* Returns its control socket at once. CONTROL_READY or CONTROL_FAILED arrives there later. */
int keeper_spawn(const struct tier *tier, const char *template, bool background, pid_t *ret_pid,
                 struct error *err);
