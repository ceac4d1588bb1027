/* Just short of its limit, the workload can evict and reread its own code for ever, and Linux takes
 * that for progress. These make it count as out of memory. */
#pragma once

#include "guest/guest.h"

/* For a virtual machine. Call it when `pressure_fd` says so. */
void thrashing_on_pressure(const struct guest *guest);

/* For a container, which may have no such signal. Call it about once a second. */
void thrashing_check(struct guest *guest);
