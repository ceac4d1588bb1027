/* The agent's notes on the inputs, by which it tells later which of them have changed. They are
 * kept in a file in memory, since a different process does each copy. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <sys/stat.h>
#define XXH_STATIC_LINKING_ONLY /* for a state on the stack */
#include <xxhash.h>

/* What changes whenever a file is written or replaced, except by a write through a memory mapping
 * on gVisor. No file has the one that is all zeros. */
struct stamp {
    uint64_t inode;
    int64_t size;
    struct timespec modified, changed;
};

struct stamp stamp_of(const struct stat *info);
bool stamp_equal(const struct stamp *a, const struct stamp *b);

struct ledger_entry {
    const char *path;
    struct stamp stamp;
    uint64_t sum;    /* of its contents, where the stamp is not enough; otherwise 0 */
    int watch;       /* from ledger_watch() */
    bool is_ignored; /* it is in a folder that git ignores, and is not tracked */
    bool was_seen;   /* for the caller */
    size_t offset;   /* of its note */
};

struct ledger {
    struct buffer notes;
    struct ledger_entry *entries; /* in byte order of their paths */
    size_t count;
};

/* Notes are gathered in a buffer, and then appended to the file together. That empties it. */
void ledger_put(struct buffer *notes, const struct ledger_entry *entry);
int ledger_append(int fd, struct buffer *notes, struct error *err);
int ledger_load(struct ledger *ledger, int fd, struct error *err);
/* From now on that input counts as changed, whatever its stamp is. */
void ledger_distrust(int fd, struct ledger_entry *entry);
void ledger_done(struct ledger *ledger);

/* A tap that adds to an XXH3_state_t, whose 64-bit digest is an entry's `sum`. */
void ledger_sum_tap(void *state, const void *data, size_t len);
/* Spares a large input from being read again for its sum, unless somebody has opened it for
 * writing. The caller must have closed it. Returns a number for its entry, which is 0 on failure.
 */
int ledger_watch(int watch_fd, const char *path);
/* `info` is of the file that now has the entry's path. */
bool ledger_is_untouched(const struct ledger_entry *entry, const struct stat *info, int watch_fd);

struct ledger_entry *ledger_find(const struct ledger *ledger, const char *path);
/* Those beneath a folder, which may be "", are next to each other. Returns how many there are. */
size_t ledger_beneath(const struct ledger *ledger, const char *folder,
                      struct ledger_entry **ret_first);
