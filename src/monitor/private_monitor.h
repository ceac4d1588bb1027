/* A monitor for a command that works with sandboxes of one kind. */
#pragma once

#include "client/spec.h"

/* Forks a monitor that starts only sandboxes of `spec`, and attaches this process to it. The
 * process can then give up its privilege, and still open, save and restore those sandboxes. It
 * reaches nobody else's. The spec's log becomes read-only, and is added to by the monitor. */
int monitor_fork_private(const struct home *home, const struct sandbox_spec *spec,
                         struct error *err);
