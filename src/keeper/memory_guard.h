/* The memory limit of a guest whose kernel has none of its own, which is gVisor's.
 *
 * If the host's kernel killed any of that runtime's processes, the whole sandbox would end. So the
 * host's limit is set well above the workload's, and the keeper watches that. Past that, it asks
 * the agent to kill the largest process. A guest that stays past it is ended.
 *
 *     | the guest's memory | the runtime's own | headroom, to act in |
 *                          ^ --memory          ^                     ^ the host's limit
 */
#pragma once

#include "jail/cgroup.h"
#include "keeper/relay_link.h"

/* All zero for a guest that needs none. */
struct memory_guard {
    const struct cgroup *cgroup;
    struct relay_link *link;
    uint64_t limit_bytes;
    uint64_t runtime_bytes; /* 0 if the guest cannot be asked, and the host's limit is all */
    uint64_t lent_bytes;    /* to the runtime, for a save or a restore */
    uint64_t cpus;

    uint64_t next_ms;
    uint64_t last_bytes;
    uint64_t tolerated_bytes;            /* of the runtime's own, which no kill has brought back */
    uint64_t over_since_ms;              /* 0 while it is within its limit */
    uint64_t lowest_bytes, lowest_at_ms; /* since the latest answer */
    bool has_asked, awaits_answer;
    uint64_t kills;
};

/* What the host's cgroup must allow. */
uint64_t memory_guard_host_limit(const struct memory_guard *guard);
/* Whether the guest holds more than its limit. */
bool memory_guard_is_over(const struct memory_guard *guard);

/* Sets `ret_next_ms` to the time by which to come back. A failure must end the sandbox. */
int memory_guard_advance(struct memory_guard *guard, uint64_t *ret_next_ms, struct error *err);
int memory_guard_on_answer(struct memory_guard *guard, struct cursor *body, struct error *err);

/* Raises the host's limit by what saving takes, until the runtime has given that back. */
int memory_guard_lend(struct memory_guard *guard, struct error *err);
