/* Which paths beneath a folder git would ignore, by the .gitignore and .git/info/exclude files
 * there. It reads them as it needs them, and is quickest if the paths come in the order of a walk.
 */
#pragma once

#include "base/buffer.h"
#include "base/walk.h"

#include <limits.h>

struct gitignore {
    int root_fd;     /* the caller's */
    const char *top; /* a folder in the root to which the root's own rules do not apply, or "" */
    struct buffer rules;
    char folder[PATH_MAX]; /* the last one that was asked about */
    struct gitignore_level {
        size_t len;         /* of its path, with the slash */
        size_t first_rule;  /* an offset in `rules` */
        size_t ignored_len; /* of the outermost ignored folder's path, or 0 */
        bool is_repository_data;
    } levels[WALK_MAX_DEPTH + 2];
    size_t depth;
};

void gitignore_done(struct gitignore *ignore);

/* The length of the leading part of `path` that is ignored, or 0 if none is. A folder whose own
 * file says only `*`, as a virtual environment's does, counts as ignored. */
size_t gitignore_prefix(struct gitignore *ignore, const char *path, bool is_folder);

/* If `path` is a file of rules, the length of the path of the folder that they are for; or -1. */
ssize_t gitignore_governed_by(const char *path);
