/* An image's warm snapshots. They are a cache: one that is stale or damaged is made again.
 *
 * Each lies in the image's folder, under a name made of its engine and of a key that covers all
 * that it depends on. A restore holds a shared lock on it. Making one holds the lock on them all.
 */
#pragma once

#include "template/store.h"

#define SNAPSHOT_FOLDER "snapshots" /* in an image */
/* Written last. A folder without one is not a snapshot. */
#define SNAPSHOT_MANIFEST "manifest.json"
/* Which files were last found whole. There is none until another than its maker has opened it. */
#define SNAPSHOT_VERIFIED "verified"

struct snapshot {
    int all_fd; /* the folder of the image's snapshots */
    int fd;     /* this one's, while it is open */
    char name[64];
    char state_dir[PATH_MAX]; /* the runtime's own files */
};

#define AUTO_SNAPSHOT(name) AUTO(snapshot_done) struct snapshot name = {.all_fd = -1, .fd = -1}

int snapshot_init(struct snapshot *snapshot, const struct image *image, const char *engine,
                  const struct digest_hex *key, struct error *err);
void snapshot_done(struct snapshot *snapshot);

/* Returns 1 if the snapshot exists and is whole, and then it stays in place until snapshot_done().
 */
int snapshot_open(struct snapshot *snapshot, struct error *err);
/* Makes the next snapshot_open(), in any process, fail. */
void snapshot_discard(struct snapshot *snapshot);

/* The right to make a snapshot. Does not block. */
bool snapshot_try_lock(const struct snapshot *snapshot);
void snapshot_unlock(const struct snapshot *snapshot);

/* Lets no more restores begin from what has this name. Returns false while some are under way: they
 * find its files by path, so it must not be replaced yet. */
bool snapshot_retire(const struct snapshot *snapshot);
/* Creates an empty state_dir for the runtime to fill. */
int snapshot_begin(struct snapshot *snapshot, struct error *err);
/* Opens the result, and removes all but the most recently used of the image's other snapshots. */
int snapshot_commit(struct snapshot *snapshot, struct error *err);
void snapshot_abandon(const struct snapshot *snapshot);
