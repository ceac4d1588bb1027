/* A file's permissions as chmod takes them: in octal, or like "u=rwX,go-w". */
#pragma once

#include "base/util.h"

#include <sys/stat.h>

/* Changes the permissions in `mode`, which has the file's type too. No umask applies. Returns
 * whether `text` is valid. */
bool mode_change(const char *text, mode_t *mode);
