/* The host's folders that a sandbox is shown read-only, with --mount. */
#pragma once

#include "client/sandbox.h"
#include "run/inputs.h"

/* Takes HOST:GUEST. The spec then owns its strings, until host_mounts_done(). */
int host_mounts_add(struct sandbox_spec *spec, const char *text, struct error *err);
void host_mounts_done(struct sandbox_spec *spec);
/* Once all options have been read: applies --trusted and --private to them. */
void host_mounts_label(struct sandbox_spec *spec, const struct inputs *inputs);
/* Notes their owners, and refuses one that holds the state folder. It must come after
 * jail_prepare(), which changes how an ordinary user sees owners. */
int host_mounts_examine(struct sandbox_spec *spec, const struct home *home, struct error *err);

#define MOUNTS_COPIED ", so --mount copies the folders, within --disk"
#define MOUNTS_NOT_SHARED_BY "the %s tier cannot share the host's folders" MOUNTS_COPIED

/* Has them copied if they cannot be shared, and then returns true and says why. The spec's tier may
 * be NULL, if the server is to choose it. */
bool host_mounts_choose_copies(struct sandbox_spec *spec, struct error *notice);

/* Copies them in, where they cannot be shared. It also gives a run their labels and logs them, as a
 * session's keeper does for a session. `needs_labels` is false if nothing could come of those,
 * which spares a walk of the folders. */
int host_mounts_provide(struct sandbox *sandbox, const struct sandbox_spec *spec, bool needs_labels,
                        struct error *err);
