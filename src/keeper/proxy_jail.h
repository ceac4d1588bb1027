/* A running cloche-proxy: its jail, its cgroup and the keeper's socket to it. */
#pragma once

#include "base/buffer.h"
#include "egress/labels_page.h"
#include "jail/jail.h"

struct proxy_jail {
    bool live; /* it needs proxy_jail_stop() */
    int fd;    /* non-blocking */
    int log_fd;
    struct jail jail;
    struct cgroup cgroup;
};

struct proxy_order {
    const struct buffer *start; /* the body of PROXY_START */
    const struct labels_page *labels_page;
    int secrets_fd; /* or -1 */
    bool verifies_servers;
    uint64_t cpu_milli;
};

/* Does not wait for the proxy to be ready. One that fails to start is stopped. */
int proxy_jail_start(struct proxy_jail *proxy, const struct proxy_order *order, struct error *err);
void proxy_jail_stop(struct proxy_jail *proxy);
