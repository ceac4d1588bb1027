/* Building the templates that come with Cloche.
 *
 * A recipe is a folder in templates/, beside the program. Its template.json names a parent, the
 * environment and a warm-up. Its script `build ROOTFS [PARENT_ROOTFS]` creates the files. The
 * script runs as root on the host, so it is part of Cloche and never a user's input.
 */
#pragma once

#include "base/paths.h"

/* Builds the parent first. Without `force`, an image made from the same recipe is kept. */
int recipe_build(const struct home *home, const char *name, bool force, struct error *err);
