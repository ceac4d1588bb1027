/* Which files git tracks, read from a repository's index. No program is run, since a repository's
 * settings can name any. */
#pragma once

#include "base/buffer.h"

#include <limits.h>

struct git_index {
    char top[PATH_MAX]; /* of the working tree that was last asked about, with a slash */
    bool is_unreadable;
    struct buffer names;   /* each with its NUL, in byte order */
    struct buffer offsets; /* of size_t, into those */
};

void git_index_done(struct git_index *index);

/* Whether the nearest repository above the absolute `path` tracks it, or anything beneath it. An
 * index that cannot be understood tracks everything. */
bool git_index_tracks(struct git_index *index, const char *path);
