/* Measures a guest by its cgroup and its disk, so that it need not be awake, or honest. */
#pragma once

#include "client/usage.h"
#include "keeper/machine.h"

struct usage_meter {
    uint64_t cpu_us, at_us; /* when `cpu_milli` was last worked out */
    uint64_t cpu_milli;
};

void usage_meter_start(struct usage_meter *meter, const struct machine *machine);
struct usage_reading usage_meter_read(struct usage_meter *meter, const struct machine *machine);
