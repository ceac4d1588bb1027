/* A RUN's mounts. What they show is put in a folder that lies on top of the image for that one
 * boot, and the guest's agent mounts it from there (guest/step_mounts.h). */
#pragma once

#include "build/cache_mount.h"
#include "build/step_input.h"

#define RUN_MOUNTS_MAX 64

struct run_mount {
    const json_t *asked;
    int position; /* in the instruction */
    char target[PATH_MAX];
    json_t *sources;
    struct step_input *input; /* or NULL */
    struct cache_mount cache; /* if its `stage` is set */
};

/* It starts out as zeros. */
struct run_mounts {
    struct run_mount *all;
    struct step_input *inputs;
    size_t count, input_count;
    bool caches_stay; /* the caller reads them from `top` afterwards */
    /* After run_mounts_provide(). */
    char top[PATH_MAX];
    char *for_guest; /* as the spec's `step_mounts` */
    bool has_caches; /* that the step may change */
};

/* `list` is a parsed step's "mounts", or NULL. One more type, "script", shows its "text" as a
 * program. Nothing is read yet. */
int run_mounts_plan(struct run_mounts *mounts, struct progress *progress, const json_t *list,
                    struct error *err);
void run_mounts_done(struct run_mounts *mounts);

/* Makes the stage bootable, with all that the mounts show. The inputs must have been read. Adds
 * the secrets' variables to `env`. */
int run_mounts_provide(struct run_mounts *mounts, const struct stage *stage, struct cursor keyring,
                       json_t *env, struct error *err);
/* `fd` has the step's changes to GUEST_STEP_CACHES. */
int run_mounts_keep(const struct run_mounts *mounts, const struct stage *stage, int fd,
                    struct error *err);
