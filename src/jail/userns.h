/* User namespaces that are wanted for their maps of ids, and hold no process. */
#pragma once

#include "base/error.h"

/* Each map is lines of "INSIDE OUTSIDE COUNT". `by_helper` has newuidmap and newgidmap write them,
 * as an ordinary user must. Returns a descriptor. The caller must have one thread. */
int userns_create(const char *uid_map, const char *gid_map, bool by_helper, struct error *err);
