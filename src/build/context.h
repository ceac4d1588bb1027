/* The files that a step takes from a folder, such as the build's context or another stage, picked
 * by Docker's rules. A child reads them, in a root that holds only that folder. */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "build/ignore.h"

enum selection_rules {
    SELECT_LITERALLY = 1, /* the sources have no wildcards */
    SELECT_PARENTS = 2,   /* as COPY --parents */
    SELECT_OWNERS = 4,    /* they are a jail's, and are kept. Otherwise all is root's */
    SELECT_ARCHIVES = 8,  /* a file that a source names is marked COPY_MAY_BE_ARCHIVE */
    SELECT_TOP = 16,      /* a folder that a source names has a record too, as "/" */
};

struct selection {
    const char *folder;
    const char *place;           /* what an error calls the folder */
    const struct ignore *ignore; /* or NULL */
    const json_t *sources;
    const json_t *excludes; /* or NULL */
    unsigned rules;
    uint64_t max_bytes;
};

struct summary {
    struct digest_hex contents; /* of names, modes, owners and contents, and not of times */
    /* Changes whenever one of the files does. It is empty if one changed so lately that its next
     * change might leave its times as they are. */
    struct digest_hex identities;
    uint64_t matches;
    bool has_folder; /* among those */
};

/* Opens no file, and so leaves `contents` empty. */
int context_survey(const struct selection *selection, struct summary *ret, struct error *err);
/* Writes a stream to `fd`, as wire/layer.h describes. It has a file that a source names under its
 * own name, and of a folder the contents. */
int context_read(const struct selection *selection, int fd, struct summary *ret, struct error *err);
