/* A monitor that a command forks for itself, before it gives up its privilege. */
#pragma once

#include "monitor/monitor.h"

/* Forks a monitor, and attaches this process to it. */
int monitor_fork_own(const struct monitor_grant *grant, struct error *err);
/* Ends that monitor, if there is one, and waits for it. Otherwise it would be left to a PID 1 that
 * may reap nothing. */
void monitor_dismiss(void);

/* Forks a monitor that starts only sandboxes of `spec`, and attaches this process to it. The
 * process can then give up its privilege, and still open, save and restore those sandboxes. It
 * reaches nobody else's. The spec's log becomes read-only, and is added to by the monitor. */
int monitor_fork_private(const struct home *home, const struct sandbox_spec *spec,
                         struct error *err);
