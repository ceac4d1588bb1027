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
    bool has_exceptions;
};

/* Reads DOCKERFILE.dockerignore if there is one, and otherwise the context's .dockerignore. */
int ignore_load(struct ignore *ignore, const char *dockerfile, const char *context,
                struct error *err);
void ignore_done(struct ignore *ignore);

/* `path` starts in the context, and is plain. The locale must be one for UTF-8. */
bool ignore_covers(const struct ignore *ignore, const char *path);
