/* What the host has measured inside the guest. */
#pragma once

#include "guest/envd/call.h"

/* For a tier's self-test. Sleeps on each CPU, and moves between them while it reads the clock.
 * Fails if a timer is early or the clock goes back, also since the last call. Answers {"calls",
 * "cpus", "took_us"}. */
int readings_clocks(struct call *call, struct error *err);

/* What the sandbox is using, as the guest's own kernel counts it. */
int readings_usage(struct call *call, struct error *err);
