/* POST /cloche/v1/sandboxes/ID/exec: one command in a long-lived sandbox, with plain JSON. */
#pragma once

#include "api/api.h"

/* It reads the body itself. */
int execs_perform(struct client *client, struct error *err);
