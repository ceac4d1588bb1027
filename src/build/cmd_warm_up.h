/* The warm-up command that starts an image's ENTRYPOINT and CMD. */
#pragma once

#include "base/json.h"

/* Sets the settings' "command". `check` succeeds once the program is ready; if it is NULL, the
 * image's HEALTHCHECK takes its place. */
int cmd_warm_up_set(json_t *settings, const char *check, struct error *err);
