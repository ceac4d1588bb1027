/* A folder that lasts from one build to the next, for RUN --mount=type=cache.
 *
 * A step gets hard links to its files, which are replaced and never changed, and what the step
 * leaves then takes the folder's place. So the folder is always as one step left it, however many
 * use it at once and wherever a build is killed.
 */
#pragma once

#include "build/stage.h"

struct cache_mount {
    const struct stage *stage;
    const char *id;      /* for people */
    char kept[PATH_MAX]; /* where it lies between builds */
    char lent[PATH_MAX]; /* where the step's copy lies */
    int turn_fd;
};

/* `key` tells it from the owner's other caches. The step's copy will be in the folder `above`. */
int cache_mount_init(struct cache_mount *cache, const struct stage *stage, const char *id,
                     struct digest key, const char *above, struct error *err);
void cache_mount_done(struct cache_mount *cache);

/* Waits until no other step that has called this is using it. Of several, call it in the order of
 * their `kept`. */
int cache_mount_lock(struct cache_mount *cache, struct error *err);
/* Makes the step's copy. Returns 1 if that is new, and so empty. */
int cache_mount_lend(const struct cache_mount *cache, struct error *err);
/* Keeps the step's copy, or empties the cache if that has grown past --max-size. The caller has
 * made sure that `lent` is a folder, with no link on the way. It is gone unless it `stays`. */
int cache_mount_keep(const struct cache_mount *cache, bool stays, struct error *err);
