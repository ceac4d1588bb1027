/* Keeps one sandbox's patch in step with its store.
 *
 * Git compares a limited number of files at a time, and its answers are kept as the patch's pieces.
 * So an edit costs no more after thousands of others. A usual patch is one piece; in one of
 * several, a rename may appear as a removal and a new file.
 */
#pragma once

#include "mcp/mcp_log.h"
#include "mcp/results_store.h"
#include "run/patch_files.h"

struct results_patch {
    struct results_store *store;
    struct patch_order order;
    struct buffer pieces;
    bool is_behind; /* the file is not what the pieces make */
    bool is_outdated;
    struct digest digest; /* of the file */
    unsigned labels;      /* that it has */
};

/* Writes an empty one. `sandbox` is "" for the default one. */
int results_patch_begin(struct results_patch *patch, struct results_store *store,
                        const char *sandbox, struct error *err);
void results_patch_done(struct results_patch *patch);

int results_patch_update(struct results_patch *patch, struct error *err);
/* Renames the file, so that it does not pass for current, until the next update. */
void results_patch_outdate(struct results_patch *patch);
int results_patch_log(const struct results_patch *patch, struct mcp_log *log, struct error *err);
