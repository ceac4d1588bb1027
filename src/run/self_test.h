/* Trying a tier out, before `auto` relies on it. */
#pragma once

#include "tiers/tier.h"

/* Runs a command that does nothing, in a sandbox of its own. */
int self_test_run(const struct home *home, const struct tier *tier, const char *template,
                  struct error *err);

/* That, once for each image. And once for each host: that a sandbox has two CPUs, timers and a
 * clock that never runs backwards, before and after it is paused. The verdict is remembered. */
int self_test(const struct home *home, const struct tier *tier, const struct runtime *runtime,
              const char *template, struct error *err);
