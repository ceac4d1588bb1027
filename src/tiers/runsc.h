/* Finding runsc, and refusing one that is too old. */
#pragma once

#include "tiers/engine.h"

/* Looks at $CLOCHE_RUNSC, then beside cloche, then on PATH. */
int runsc_probe(const struct home *home, struct runtime *runtime, struct error *err);

/* The folder of helper programs beside runsc. False if there is none. */
bool runsc_sidecar_dir(const struct runtime *runtime, char path[PATH_MAX]);

/* The flag that makes the sentry and the guest's threads sleep while they wait for each other. */
#define RUNSC_NO_SPINNING "systrap-disable-fast-path"
bool runsc_can_stop_spinning(const struct runtime *runtime);

#define RUNSC_MAX_FLAGS 16

/* Stores the global flags for this runsc, and returns how many there are. */
size_t runsc_flags(const struct runtime *runtime, const char *flags[RUNSC_MAX_FLAGS]);
