/* The files that a COPY takes from a build's context. No link leads out of that folder. */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "build/ignore.h"

struct selection {
    FILE *stream;          /* gets a tree */
    struct digest *digest; /* gets their names, modes and contents, and not their times */
    size_t matches;
    bool has_folder;
};

/* Writes a whole tree of what the first `count` of `sources` match: a file under its own name, and
 * of a folder its contents. A child does that, in a root that holds only the context. */
int context_select(const char *context, const struct ignore *ignore, const json_t *sources,
                   size_t count, struct selection *selection, struct error *err);
