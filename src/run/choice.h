/* From what a user gives as --isolation to one engine. */
#pragma once

#include "tiers/tier.h"

struct choice {
    const struct tier *tier;
    /* Why it is less than the user may expect, or empty. It belongs with the results. */
    struct error notice;
    bool forced; /* the user named the engine, and so needs no telling */
};

/* Never falls to a weaker tier than the name stands for. The first "auto" on a host with KVM takes
 * a few seconds, to try `template` there. */
int choose_tier(const struct home *home, const char *name, const char *template,
                struct choice *choice, struct error *err);
