/* An image while it is being made: a stack of layers, its settings, and its history.
 *
 * A build may have many at once. Their mounts are in the builder's own mount namespace.
 */
#pragma once

#include "template/store.h"

#define STAGE_BOOT "image" /* in its folder: where it is made into an image */

struct stage {
    const struct home *home;
    const json_t *plan;
    const char *scratch; /* the build's folder */
    char path[PATH_MAX]; /* this stage's own, inside that */
    char id[64];         /* for image_open(), after stage_make_bootable() */
    /* The files to change, only while a stage_change_fn runs. */
    char rootfs[PATH_MAX];
    char shown[PATH_MAX]; /* see stage_show(); empty until then */
    struct stack stack;
    struct stage_layer {
        int fd; /* keeps it from a collection */
        struct layer_facts facts;
    } held[STACK_MAX];
    bool is_import; /* its layers are to go with the last template that has them */
    int budget_fd;
    /* NULL, or the words of an action of cloche-unpack that ends each change, in the same layer. In
     * a layer of its own, it would have to copy each file that it alters. Add them to the history.
     */
    const char *const *ending;
    /* As in a manifest, but with "env" as an object. */
    json_t *settings;
    /* Variables that no sandbox gets: those of an SDK's build, for its steps and its warm-up
     * command; and the parent's, as a list, for a command that is inherited. */
    json_t *build_env, *inherited_env;
    /* Of all that has gone into it so far. It names a step's place in the cache. */
    struct digest history;
};

#define AUTO_STAGE(name) AUTO(stage_done) struct stage name = {.budget_fd = -1}

/* It has no files yet, as after FROM scratch. */
int stage_begin(struct stage *stage, const struct home *home, const json_t *plan,
                struct error *err);
/* Forgets its files and its history, and not its settings. */
int stage_start_over(struct stage *stage, struct error *err);
void stage_done(struct stage *stage);

/* Gives a stage that has just begun an image's files, and none of its settings. */
int stage_take_image(struct stage *stage, const struct image *image, struct error *err);
/* Gives it another stage's files and history, and a copy of its settings and variables. */
int stage_take_stage(struct stage *stage, const struct stage *parent, struct error *err);

/* Changes `stage->rootfs`, with stage_unpack(). A file there may be a hard link to another layer's,
 * and so must be replaced and never changed. A folder that was there cannot be renamed. */
typedef int (*stage_change_fn)(struct stage *stage, void *context, struct error *err);

/* The one way to change a stage's files. The caller has added to the history all that the change
 * depends on. If it `may_reuse` a layer that the cache has for that history, this returns 1.
 * Otherwise `change` makes one. Either way, the layer's digest joins the history. */
int stage_change(struct stage *stage, bool may_reuse, stage_change_fn change, void *context,
                 struct error *err);
/* Only the first half of that. Returns 0 if the cache has nothing. */
int stage_reuse(struct stage *stage, struct error *err);
/* A change that is one of cloche-unpack's actions that take no input. `words` ends with NULL. */
int stage_adjust(struct stage *stage, const char *const *words, struct error *err);

/* Fills in `stage->shown`, a folder with its files, to read until it next changes. They are
 * hostile, and have a jail's ids. */
int stage_show(struct stage *stage, struct error *err);
/* Makes `stage->id` an image that a sandbox can boot cold, with the stage's variables and no
 * warm-up, user or working folder. During a change it has the files from before that. Unless `top`
 * is NULL, it gets the path of an empty folder that lies on top of them, for the caller to fill. */
int stage_make_bootable(const struct stage *stage, char *top, struct error *err);

/* Creates a folder that cloche-unpack can write to. */
int stage_make_root(const char *path, struct error *err);
/* Runs cloche-unpack on `root`. `fd` may be -1. `words` ends with NULL. */
int stage_unpack(const struct stage *stage, const char *root, int fd, const char *const *words,
                 struct error *err);

/* Where the cache would have its entry of this `kind` for `key`. Creates the cache. */
int stage_cache_path(const struct stage *stage, const char *kind, struct digest key,
                     char path[PATH_MAX], struct error *err);

/* Opens the image that has its files and settings, and stores that first if need be. */
int stage_commit(const struct stage *stage, struct image *image, struct error *err);
