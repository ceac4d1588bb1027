/* A build's ignore file, read as Docker reads it.
 *
 * The last pattern that matches a path, or a folder above it, decides. `*` and `?` stop at a slash.
 * `**` stands for any number of whole folders, but at the end of a pattern it stands for anything,
 * and so it does at the start if the rest is plain text.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct ignore {
    struct buffer patterns; /* each is '!' or ' ', the pattern, and a NUL */
};

/* Reads DOCKERFILE.dockerignore if there is one, and otherwise the context's .dockerignore. */
int ignore_load(struct ignore *ignore, const char *dockerfile, const char *context,
                struct error *err);
/* Adds a pattern, as if it were a line of such a file. */
int ignore_add(struct ignore *ignore, const char *pattern, struct error *err);
void ignore_done(struct ignore *ignore);

/* `path` starts in the context, and is plain. The locale must be one for UTF-8. */
bool ignore_covers(const struct ignore *ignore, const char *path);
/* For a folder that is covered: whether an exception might bring back something beneath it. */
bool ignore_may_spare_beneath(const struct ignore *ignore, const char *folder);

/* One part of a COPY's source against one name. It has the same wildcards, but for `**`. */
bool ignore_part_matches(const char *part, const char *name);
