/* What the server does unasked: after a restart, and when a sandbox's time is up. */
#pragma once

#include "base/error.h"

/* Before any client is served: makes the records, the sessions and the saved folders agree. */
int recovery_run(struct error *err);

/* A thread's function. Pauses or kills each sandbox that is due, for ever. */
void *recovery_reap(void *unused);
