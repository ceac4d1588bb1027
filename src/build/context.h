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

/* Adds what `source` matches: a file under its own name, and of a folder its contents. */
int context_select(const char *context, const struct ignore *ignore, const char *source,
                   struct selection *selection, struct error *err);
