/* A folder for work in progress, among the images. Whatever its maker leaves, store_collect()
 * takes. */
#pragma once

#include "base/paths.h"

struct scratch {
    int fd; /* holds the lock that keeps it */
    char name[32];
    char path[PATH_MAX];
};

#define AUTO_SCRATCH(name) AUTO(scratch_done) struct scratch name = {.fd = -1}

int scratch_create(const struct home *home, struct scratch *scratch, struct error *err);
/* Removes it. */
void scratch_done(struct scratch *scratch);
/* Removes those whose makers were killed, and no image. */
void scratch_sweep(const struct home *home);
