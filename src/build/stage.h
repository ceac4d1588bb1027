/* An image while it is being made. It lies in a scratch folder, where sandboxes can start from it.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/paths.h"

struct stage {
    const struct home *home;
    const json_t *plan;
    const char *scratch; /* its path */
    char id[64];         /* for image_open() */
    char path[PATH_MAX], rootfs[PATH_MAX];
    int budget_fd;
    /* As in a manifest, but with "env" as an object. */
    json_t *settings;
    /* Variables that no sandbox gets: those of an SDK's build, for its steps and its warm-up
     * command; and the parent's, as a list, for a command that is inherited. */
    json_t *build_env, *inherited_env;
    /* Of all that has gone into it so far. It names a step's place in the cache. */
    struct digest history;
};

#define AUTO_STAGE(name) AUTO(stage_done) struct stage name = {.budget_fd = -1}

/* It has no rootfs yet. */
int stage_begin(struct stage *stage, const struct home *home, const json_t *plan,
                struct error *err);
void stage_done(struct stage *stage);

/* Creates a folder that cloche-unpack can write to. */
int stage_make_root(const char *path, struct error *err);
/* Runs cloche-unpack on `root`. `fd` may be -1. `words` ends with NULL. */
int stage_unpack(const struct stage *stage, const char *root, int fd, const char *const *words,
                 struct error *err);

/* Where the cache would have what is made next, of this `kind`. Creates the cache. */
int stage_cache_path(const struct stage *stage, const char *kind, char path[PATH_MAX],
                     struct error *err);

/* The image's manifest, as of now. */
int stage_manifest(const struct stage *stage, json_t **ret_manifest, struct error *err);
/* Writes the warm-up command's own variables into the image's folder, if it has any. */
int stage_save_warm_up_env(const struct stage *stage, int folder_fd, struct error *err);
