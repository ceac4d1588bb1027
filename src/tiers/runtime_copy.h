/* A runtime copy is a copy of the programs that a saved session's memory depends on, kept in the
 * state folder so that the session can be restored after Cloche or its runtime has been upgraded.
 */
#pragma once

#include "tiers/tier.h"

#define RUNTIME_COPY_FOLDER "kits"

/* Makes the runtime copy of the present programs, unless it exists. The name is empty if the tier
 * needs none. */
int runtime_copy_keep(const struct home *home, const struct tier *tier,
                      const struct runtime *runtime, struct digest_hex *ret_name,
                      struct error *err);

/* Fills `runtime` from a runtime copy, in place of a probe. */
int runtime_copy_use(const struct home *home, const struct tier *tier, const char *name,
                     struct runtime *runtime, struct error *err);

/* Returns a descriptor, or -1 if there is no such runtime copy. While that is open, no sweep
 * removes it. */
int runtime_copy_hold(const struct home *home, const char *name);
