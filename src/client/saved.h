/* Saved sessions on disk: images/IMAGE/saved/FOLDER, with the runtime's own files or one of ours.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "base/paths.h"

#define SAVED_PINS_MAX 16
#define SAVED_FORKS_AT_ONCE 8 /* that are restored from one folder */

struct saved {
    const char *image, *folder;
    bool memory; /* and not only files */
};

/* How long it must last. */
enum saved_life {
    SAVED_FOR_PROCESS, /* as long as its owner runs. It has a checksum */
    SAVED_DURABLY,     /* it is also on disk before the call returns */
    SAVED_FOR_FORKS,   /* memory that is restored at once and then removed. It has no checksum */
};

void saved_path(const struct home *home, const struct saved *saved, char path[PATH_MAX]);
/* Creates its folder if need be. No sweep removes that while the returned descriptor is open. */
int saved_hold(const struct home *home, const struct saved *saved, struct error *err);
/* The same for one that is to be restored. -ENOENT if it has gone. */
int saved_hold_existing(const struct home *home, const struct saved *saved, struct error *err);

/* If it has the memory, the session is left parked. If this fails, it is left running. */
int saved_write(const struct home *home, const struct saved *saved, const char *session,
                uint64_t disk_bytes, enum saved_life life, struct error *err);

enum saved_part {
    SAVED_ALL_CHANGES,
    SAVED_STEP_CACHES, /* a build step's cache mounts, which the other leaves out */
};

/* Writes what the session has changed in its files to `fd`, as wire/layer.h describes. */
int saved_copy_files(const struct home *home, const char *session, enum saved_part which,
                     uint64_t disk_bytes, int fd, struct error *err);
void saved_delete(const struct home *home, const struct saved *saved);
/* The same, once nobody holds it. */
void saved_delete_when_free(const struct home *home, const struct saved *saved);
/* Puts saved files into a new session. */
int saved_put_files(const struct home *home, const struct saved *saved, const char *session,
                    struct error *err);

/* Removes the folders and the runtime copies that nobody holds, unless `is_needed` says so of their
 * names. */
void saved_sweep(const struct home *home, bool (*is_needed)(const void *context, const char *name),
                 const void *context);
/* The same, for an array of the names that are needed. */
void saved_sweep_except(const struct home *home, const json_t *needed);

/* What a monitor is asked to hold. */
enum saved_hold {
    SAVED_HOLD_EXISTING,
    SAVED_HOLD_NEW,
    SAVED_HOLD_AND_WRITE_BACK, /* a new one, whose files it sends to the disk as they grow */
};

/* The steps of saved_write() and saved_put_files() that need privilege, for a monitor. */
int saved_write_memory(const struct home *home, const struct saved *saved, const char *session,
                       struct error *err);
/* Returns a new file to write, or the existing one to read, once its checksum has been verified. */
int saved_open_files(const struct home *home, const struct saved *saved, bool creates,
                     struct error *err);
int saved_commit(const struct home *home, const struct saved *saved, enum saved_life life,
                 struct error *err);
/* Opens the files, so that removing them is quick, and their blocks are freed only when these are
 * closed. Returns how many. Those whose space the disk could miss meanwhile are left out. */
size_t saved_pin_files(const struct home *home, const struct saved *saved, int fds[SAVED_PINS_MAX]);
/* The image and the folder, as a request to a monitor has them. */
void saved_put(struct buffer *buf, const struct saved *saved);
