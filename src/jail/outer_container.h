/* Cloche itself inside a container, such as Docker's or Podman's. docs/container.md gives the
 * reason for each thing that it needs there. */
#pragma once

#include "base/error.h"

#define OUTER_CONTAINER_MAX_LACKS 4

/* Whether this process is in a PID namespace other than the host's. */
bool outer_container_is_present(void);

/* Checks that root has all that it needs in the container. If the runtime has masked /proc or made
 * the cgroups read-only, moves this process into a mount namespace where they are not; the
 * container's other processes keep their view. The caller must have one thread.
 *
 * Returns how many things are lacking. Each entry of `lacks` names one, and how to give it. */
size_t outer_container_settle(struct error lacks[OUTER_CONTAINER_MAX_LACKS]);

/* The same, once for a process, with the first thing that is lacking as its error. */
int outer_container_require(struct error *err);
