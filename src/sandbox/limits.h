/* What a sandbox may use. Applied when it is claimed, so one pool serves any limits. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct limits {
    uint64_t memory_bytes;
    uint64_t cpu_milli;
    uint64_t pids;
    uint64_t disk_bytes;
    bool writable;
};

#define LIMITS_DEFAULT                                                         \
    {                                                                          \
        .memory_bytes = GIB, .cpu_milli = 1000, .pids = 512, .disk_bytes = GIB \
    }

/* Refuses what cannot be enforced or provided on this host. */
int limits_check(const struct limits *limits, struct error *err);

/* The inode limit follows from the disk limit, as it does on a formatted disk. */
uint64_t limits_inodes(const struct limits *limits);

void limits_put(struct buffer *buf, const struct limits *limits);
struct limits limits_take(struct cursor *cur);
