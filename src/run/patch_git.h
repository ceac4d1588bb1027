/* Runs the host's git on the two sides of a patch. It reads a guest's files, so it is always
 * confined: in a jail, or for a remote sandbox, whose user may be unable to make one, by Landlock
 * or a root of its own, and a filter. */
#pragma once

#include "run/patch.h"

/* Fails unless git is there, and can be confined. */
int patch_git_check(const struct patch *patch, struct error *err);
/* For the deputy. Writes the patch to `made_fd`. */
int patch_git_compare(const struct patch *patch, struct error *err);
