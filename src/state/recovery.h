/* What the server does unasked: after a restart, and when a sandbox's time is up. */
#pragma once

#include "base/error.h"

/* Before any client is served: makes the records, the sessions and the saved folders agree. */
int recovery_run(struct error *err);

/* Moves each sandbox that has died to those that have ended. */
void recovery_find_deaths(void);

/* Threads' functions, which never return. One does the above whenever there is reason to. The other
 * pauses or kills each sandbox that is due. */
void *recovery_notice_deaths(void *unused);
void *recovery_reap(void *unused);
