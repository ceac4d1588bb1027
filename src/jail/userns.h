/* User namespaces that are wanted for their maps of ids, and hold no process. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Each map is lines of "INSIDE OUTSIDE COUNT". `by_helper` has newuidmap and newgidmap write them,
 * as an ordinary user must. Returns a descriptor. The caller must have one thread. */
int userns_create(const char *uid_map, const char *gid_map, bool by_helper, struct error *err);

struct clone_args;

/* As clone3(), for a child in a new user namespace. The kernel charges all that such a namespace
 * takes to the user who made it, so this one is made by an id that has nothing else. If the caller
 * has no such ids, as without root, it is made by the caller's. */
pid_t userns_clone_as_stranger(struct clone_args *args);
