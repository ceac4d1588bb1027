/* The guest's part of a tier's self-test. */
#pragma once

#include "guest/envd/call.h"

/* Sleeps on each CPU, and moves between them while it reads the clock. Fails if a timer is early or
 * the clock goes back, also since the last call. Answers {"calls", "cpus", "took_us"}. */
int clocks_check(struct call *call, struct error *err);
