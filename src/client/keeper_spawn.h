/* Starting a keeper. */
#pragma once

#include "client/spec.h"

/* Returns its control socket at once. CONTROL_READY or CONTROL_FAILED arrives there later. */
int keeper_spawn(const struct sandbox_spec *spec, bool background, const char *ceiling,
                 pid_t *ret_pid, struct error *err);
