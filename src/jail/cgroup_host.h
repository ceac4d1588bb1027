/* The cgroup that this process is in, as the parent of its sandboxes' cgroups. */
#pragma once

#include "base/error.h"

/* How the names begin of the scopes that we ask systemd for. A user's own systemd may
 * leave no other sign that it has delegated one. */
#define CGROUP_SCOPE_PREFIX "cloche-keeper-"

enum cgroup_controller {
    CGROUP_MEMORY,
    CGROUP_CPU,
    CGROUP_PIDS,
    CGROUP_CONTROLLERS,
};

struct cgroup_host {
    bool v2; /* if so, all the descriptors name one folder */
    int fds[CGROUP_CONTROLLERS];
};

/* Version 2 lets a cgroup have processes or limited children, never both. A caller that is alone
 * in its cgroup therefore steps down into a leaf, and one in a container's own cgroup takes the
 * container's other processes along. Any other that has company, lacks a controller, or is in a
 * unit that systemd has not delegated gets -EBUSY: it needs another cgroup.
 *
 * `host` needs cgroup_host_close() whatever this returns.
 */
int cgroup_host_open(struct cgroup_host *host, struct error *err);
void cgroup_host_close(struct cgroup_host *host);
