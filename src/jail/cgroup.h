/* A cgroup on version 1 or 2, directly beneath the caller's own, or a leaf in such a one.
 *
 * Leaves have their own limits on memory and processes, and share their parent's CPU time. A parent
 * of leaves must hold no process itself, which version 2 forbids.
 */
#pragma once

#include "base/buffer.h"
#include "jail/cgroup_host.h"

struct cgroup {
    struct cgroup_host host;     /* its parent */
    char name[48];               /* a leaf has its parent's */
    const char *leaf;            /* the name of its folder if it is a leaf, or NULL */
    int fds[CGROUP_CONTROLLERS]; /* each holds the lock that marks the cgroup as in use */
};

#define CGROUP_NONE                                     \
    {                                                   \
        .host.fds = {-1, -1, -1}, .fds = { -1, -1, -1 } \
    }

struct cgroup_limits {
    uint64_t memory_bytes;
    uint64_t cpu_milli;
    uint64_t pids;
};

/* The cgroup has a random name, and no limits yet. It needs cgroup_destroy() whatever this returns.
 */
int cgroup_create(struct cgroup *cgroup, struct error *err);
/* Likewise. `leaf` must outlive it. */
int cgroup_create_leaf(struct cgroup *cgroup, const struct cgroup *parent, const char *leaf,
                       struct error *err);
/* Its processes must be dead, or about to be, and its leaves destroyed. */
void cgroup_destroy(struct cgroup *cgroup);
/* Removes the cgroups of keepers that were killed before they could. */
void cgroup_sweep(void);

/* Returns -EBUSY if the cgroup already holds more memory than the limit. */
int cgroup_limit(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                 struct error *err);
/* Each changes one limit, and returns -1 and sets errno on failure. On version 2, a limit below
 * what the cgroup holds kills. */
int cgroup_limit_memory(const struct cgroup *cgroup, uint64_t bytes);
/* This one, cgroup_unthrottle() and cgroup_set_background() apply to a leaf's siblings too. */
int cgroup_limit_cpu(const struct cgroup *cgroup, uint64_t cpu_milli);
/* At the memory limit, has processes wait or their system calls fail, where otherwise one would be
 * killed. Only version 1 can. */
void cgroup_forbid_kills(const struct cgroup *cgroup);
/* Lets dying processes exit, or a save go on, without waiting for the CPU quota. */
void cgroup_unthrottle(const struct cgroup *cgroup);
/* In the background, a cgroup runs only on CPUs that nothing else wants. A hint; it cannot fail. */
void cgroup_set_background(const struct cgroup *cgroup, bool background);

/* Version 1 only: moves the caller, which must have one thread. Returns -1 and sets errno. */
int cgroup_join(const struct cgroup *cgroup);

enum cgroup_members {
    CGROUP_PROCESSES,
    CGROUP_THREADS
};

/* Fills `list` with a pid_t for each, and returns how many. A failure lists none. */
size_t cgroup_list(const struct cgroup *cgroup, enum cgroup_members members, struct buffer *list);
/* The CPU time that its processes have spent. On some hosts this can fall when one of them ends. */
uint64_t cgroup_cpu_us(const struct cgroup *cgroup);
uint64_t cgroup_oom_kills(const struct cgroup *cgroup);
uint64_t cgroup_process_count(const struct cgroup *cgroup);
uint64_t cgroup_refused_forks(const struct cgroup *cgroup);
