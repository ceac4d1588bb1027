/* All that a session has changed in its files, as a stream.
 *
 * Version 1 is u32 version, then records. Each is u32 size, then u32 mode, u32 user, u32 group, u64
 * modification time in nanoseconds, u64 length, str path, list names and list attributes. `names`
 * is a folder's entries, so that what has been deleted can be again, or a link's target.
 * `attributes` is metadata, as names and values in turn. A file's contents follow. A size of 0 ends
 * the stream. Sockets and FIFOs are left out, and each hard link becomes a file of its own.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <time.h>

#define LAYER_VERSION 1
#define LAYER_RECORD_MAX_BYTES (64 * MIB)

struct layer_record {
    uint32_t mode, user, group;
    struct timespec time;
    uint64_t length;
    const char *path;
    const char **names, **attributes;
};

/* The result points into `bytes`, and needs layer_record_done() whatever this returns. */
int layer_record_take(struct cursor bytes, struct layer_record *record, struct error *err);
void layer_record_done(struct layer_record *record);

/* Removes from the folder whatever is not among the record's names. */
int layer_prune(const struct layer_record *record, int folder_fd, struct error *err);
