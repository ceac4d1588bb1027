/* What a sandbox is using, as its keeper measures it from outside. */
#pragma once

#include "base/buffer.h"

struct usage_reading {
    uint64_t cpu_milli;    /* on average, since the reading before */
    uint64_t memory_bytes; /* that count against its limit */
    uint64_t cache_bytes;  /* besides those: files that the host can drop */
    uint64_t disk_bytes;
};

static inline void usage_put(struct buffer *buf, const struct usage_reading *usage)
{
    buffer_put_u64(buf, usage->cpu_milli);
    buffer_put_u64(buf, usage->memory_bytes);
    buffer_put_u64(buf, usage->cache_bytes);
    buffer_put_u64(buf, usage->disk_bytes);
}

static inline void usage_take(struct cursor *cur, struct usage_reading *usage)
{
    usage->cpu_milli = cursor_u64(cur);
    usage->memory_bytes = cursor_u64(cur);
    usage->cache_bytes = cursor_u64(cur);
    usage->disk_bytes = cursor_u64(cur);
}
