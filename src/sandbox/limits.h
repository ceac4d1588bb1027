/* What a sandbox may use. Applied when it is claimed, so one pool serves all of one shape. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "tiers/tier.h"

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

/* The part of them that a cgroup enforces. */
struct cgroup_limits limits_for_cgroup(const struct limits *limits);
/* A sandbox can take only limits that give the shape that it started with. */
struct shape limits_shape(const struct limits *limits, const struct tier *tier);
bool shape_equal(struct shape a, struct shape b);

/* {"memory", "cpu_milli", "pids", "disk"}, as records, logs and plans have them. */
json_t *limits_to_json(const struct limits *limits);
struct limits limits_from_json(const json_t *json, bool writable);

enum limit_kind {
    LIMIT_MEMORY,
    LIMIT_CPUS,
    LIMIT_PIDS,
    LIMIT_DISK,
};

/* Sets one of those from what a user has typed. */
int limits_set_in_json(json_t *json, enum limit_kind kind, const char *text, struct error *err);

void limits_put(struct buffer *buf, const struct limits *limits);
struct limits limits_take(struct cursor *cur);
