/* The host's folders that a run is shown read-only, with --mount. */
#pragma once

#include "client/sandbox.h"
#include "run/inputs.h"

/* Takes HOST:GUEST. The spec then owns its strings, until host_mounts_done(). */
int host_mounts_add(struct sandbox_spec *spec, const char *text, struct error *err);
void host_mounts_done(struct sandbox_spec *spec);

/* Gives the sandbox their labels and logs them. Where its tier cannot share them, copies them in.
 * `needs_labels` is false if nothing could come of those, which spares a walk of the folders. */
int host_mounts_provide(struct sandbox *sandbox, const struct sandbox_spec *spec,
                        const struct inputs *inputs, bool needs_labels, struct error *err);
