/* Files that must not come back from a sandbox, because the host's tools run or obey them just for
 * being there: Git hooks and settings, agents' instructions, editor tasks, shell start-up files. */
#pragma once

#include <stddef.h>

/* The length of the leading part of `path` that is held back, or 0 if none is. */
size_t holdback_prefix(const char *path);
