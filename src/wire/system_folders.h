/* The folders of an image that stay root's, even if one is its WORKDIR. */
#pragma once

#include <stdbool.h>

/* `path` is whole and plain. */
bool folder_is_systems(const char *path);
/* Whether a sandbox puts something of its own there, or above. */
bool folder_is_covered(const char *path);
