/* Bytes that may be too many for memory: a request's files, or a command's output. The first 256
 * KiB lie in a memory file, and beyond that all of them in a file without a name, on the state
 * folder's disk. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct spool {
    int fd; /* -1 while it is empty. Its position stays at the start */
    uint64_t size;
};

#define SPOOL_EMPTY \
    {               \
        .fd = -1    \
    }

/* A part of one. */
struct extent {
    uint64_t offset, size;
};

/* -ENOSPC if it would eat into the disk's reserve. */
int spool_add(struct spool *spool, const void *data, size_t len, struct error *err);
void spool_done(struct spool *spool);
