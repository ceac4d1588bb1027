/* Adds to an image's accounts without its own tools, which it may lack and which must not run. */
#pragma once

#include "unpack/place.h"

/* Unless it is there: an account with a group of its name, no password, and an id that no other
 * account has. Creates no home. */
int accounts_add(const struct placer *placer, const char *name, struct error *err);
/* Does nothing if there is no such group. */
int accounts_join_group(const struct placer *placer, const char *name, const char *group,
                        struct error *err);
