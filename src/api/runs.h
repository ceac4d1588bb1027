/* POST /cloche/v1/run: one command in a sandbox of its own, as `cloche run --json` does it. */
#pragma once

#include "api/api.h"

/* It reads the body itself. */
int runs_perform(struct client *client, struct error *err);
