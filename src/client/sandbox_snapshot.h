/* Saves a session's memory or files, and starts a sandbox from them. These calls block. */
#pragma once

#include "client/sandbox.h"

struct sandbox_snapshot {
    struct digest_hex image, runtime_copy; /* that it ran on */
    char folder[SESSION_NAME_DIGITS + 1];  /* see client/saved.h */
    bool memory;                           /* and not only files */
    struct limits limits;
    unsigned labels; /* which cover all that was saved */
    /* No record names an attached sandbox's snapshot, so these keep the sweeps away; or -1. */
    int folder_hold, runtime_copy_hold;
};

#define SANDBOX_SNAPSHOT_NONE                      \
    {                                              \
        .folder_hold = -1, .runtime_copy_hold = -1 \
    }

enum snapshot_flags {
    SNAPSHOT_DURABLE = 1,   /* it is on disk before the call returns */
    SNAPSHOT_AND_PARK = 2,  /* if it has the memory, the session is left parked, to be ended */
    SNAPSHOT_FOR_FORKS = 4, /* see SAVED_FOR_FORKS */
};

/* Saves `session` as `snapshot` describes it, and sets its labels. After a failure nothing of it is
 * left, and the session runs on. */
int sandbox_snapshot_write(const struct home *home, const char *session,
                           struct sandbox_snapshot *snapshot, unsigned flags, struct error *err);

/* The same for an attached sandbox, which it describes by itself. It lasts until it is discarded,
 * or its process ends. */
int sandbox_snapshot_take(const struct sandbox *sandbox, bool memory, unsigned flags,
                          struct sandbox_snapshot *ret, struct error *err);
void sandbox_snapshot_discard(const struct home *home, struct sandbox_snapshot *snapshot);

/* As sandbox_open(), but the image, the limits and the contents are the snapshot's, and its labels
 * are added. */
int sandbox_restore(struct sandbox *sandbox, const struct home *home,
                    const struct sandbox_spec *spec, const struct sandbox_snapshot *snapshot,
                    struct error *err);
/* Restores it, and only then ends `sandbox`, if that is open, and takes its place. After a failure
 * `sandbox` is as it was. */
int sandbox_roll_back(struct sandbox *sandbox, const struct home *home,
                      const struct sandbox_spec *spec, const struct sandbox_snapshot *snapshot,
                      struct error *err);
