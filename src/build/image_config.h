/* What an image's configuration says of how it is run and built on.
 *
 * A stage's settings get "user", "workdir" and "env" from it, and "config": an object whose members
 * "shell", "entrypoint", "cmd", "healthcheck", "volumes" and "onbuild" are each a list of strings,
 * or absent. Only builds read "config".
 */
#pragma once

#include "base/json.h"

#define IMAGE_CONFIG_MAX_VOLUMES 256

/* Reads the JSON in `fd` in a confined child. Refuses an image for another platform. */
int image_config_read(int fd, json_t *settings, struct error *err);

/* The settings' "config", which is added if they have none. */
json_t *image_config_of(json_t *settings);
