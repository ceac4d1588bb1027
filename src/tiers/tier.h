/* An isolation tier: one way to get the guest agent running behind a boundary.
 *
 * Every tier runs inside a jail, and jail_destroy() ends it. Nothing outside this folder asks which
 * tier it has.
 */
#pragma once

#include "base/digest.h"
#include "base/paths.h"
#include "jail/jail.h"

/* What a probe found on this host. */
struct runtime {
    char program[PATH_MAX];
    char version[64];
    char warning[320]; /* a weakness that the operator should know of, or empty */
    unsigned features; /* the tier's own business */
};

struct launch {
    const struct runtime *runtime;
    const struct cgroup *cgroup;
    const char *rootfs;
    /* Where to restore from; or, for a boot, where a snapshot will go, if one will. */
    const char *state_dir;
    int channel_fd;
    int log_fd;
};

struct tier {
    const char *name;
    const char *engine;
    const char *summary;

    /* Fails, and names the fix, if the tier cannot work here. */
    int (*probe)(const struct home *home, struct runtime *runtime, struct error *err);
    int (*boot)(struct jail *jail, const struct launch *launch, struct error *err);
    /* How many threads the host's cgroup must allow, for a task that may have `pids`. */
    uint64_t (*host_pids)(uint64_t pids);

    /* The rest is NULL in a tier that has no snapshots of memory. */
    int (*snapshot)(const struct jail *jail, const struct launch *launch, struct error *err);
    int (*restore)(struct jail *jail, const struct launch *launch, struct error *err);
    /* Adds all of the runtime that a snapshot depends on. */
    int (*fingerprint)(const struct runtime *runtime, struct digest *digest, struct error *err);
    /* The snapshot's file of guest memory: too large to checksum at every start. */
    const char *memory_file;
};

/* The strongest first. Ends with NULL. */
extern const struct tier *const tiers[];

/* What "auto" means. It is never a tier that shares the host's kernel. */
const struct tier *tier_default(void);
int tier_find(const char *name, const struct tier **ret_tier, struct error *err);

int tier_probe(const struct tier *tier, const struct home *home, struct runtime *runtime,
               struct error *err);

/* Names a snapshot's every dependency: the runtime, the guest's tools and the processor. */
int tier_snapshot_key(const struct tier *tier, const struct runtime *runtime,
                      struct digest_hex *ret_key, struct error *err);
