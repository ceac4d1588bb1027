/* What a sandbox may use. Its shape is fixed when it starts, and the rest when it is claimed. */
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
    unsigned
        unchosen; /* a bit for each enum limit_kind that a server may replace with its default */
};

/* A server's. */
struct limit_bounds {
    struct limits usual, most;
};

#define LIMITS_DEFAULT                                                              \
    {                                                                               \
        .memory_bytes = GIB, .cpu_milli = 1000, .pids = 512, .disk_bytes = 10 * GIB \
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

#define LIMITS_ALL_UNCHOSEN (1U << LIMIT_MEMORY | 1U << LIMIT_CPUS | 1U << LIMIT_DISK)

/* Each sets one of those from what a user has typed. */
int limits_set(struct limits *limits, enum limit_kind kind, const char *text, struct error *err);
int limits_set_in_json(json_t *json, enum limit_kind kind, const char *text, struct error *err);

/* Replaces each unchosen limit with the one in `usual`. */
void limits_fill_in(struct limits *limits, const struct limits *usual);
/* Lowers each of the limits in the mask `which` that is above the one in `most`. */
void limits_lower(struct limits *limits, unsigned which, const struct limits *most);
/* Refuses a limit that is above a server's ceiling. */
int limits_check_ceiling(const struct limits *limits, const struct limits *most, struct error *err);

void limits_put(struct buffer *buf, const struct limits *limits);
struct limits limits_take(struct cursor *cur);
