/* A running relay: a fork of the keeper that has given up all but the channel and its link.
 *
 * It has an id that owns nothing, no capabilities, an empty root and the filter seccomp_relay. Its
 * cgroup lies beside the guest's, in the sandbox's. So the two share --cpus, but the guest's limits
 * on memory and processes do not reach it.
 */
#pragma once

#include "jail/jail.h"

struct relay_jail {
    struct jail jail;
    struct cgroup cgroup;
};

#define RELAY_JAIL_NONE                         \
    {                                           \
        .jail.pidfd = -1, .cgroup = CGROUP_NONE \
    }

/* Returns the keeper's end of the link, and does not wait for the relay. A failure to confine it
 * comes over the link. The descriptors stay the caller's. Needs relay_jail_stop() in any case. */
int relay_jail_start(struct relay_jail *relay, const struct cgroup *sandbox, int channel_fd,
                     int log_fd, struct error *err);
/* Lets it hold as much as its guest may, for streams whose readers have stalled. */
int relay_jail_limit(const struct relay_jail *relay, uint64_t guest_bytes, struct error *err);
void relay_jail_stop(struct relay_jail *relay);
