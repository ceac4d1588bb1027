/* skopeo's allowlists. It cannot fork, so nothing of it is left to change what it has written once
 * it has ended. It cannot listen, or open a Unix socket. */
#include "jail/seccomp_rules.h"

static int allow_without_network(scmp_filter_ctx filter)
{
    int r =
        allow_groups(filter, CALLS_BASIC | CALLS_THREADS | CALLS_READ_FILES | CALLS_WRITE_FILES);

    /* Its own start, and what Go's run-time and library use besides. */
    r |= allow_by_name(filter, "execve arch_prctl set_tid_address uname mincore copy_file_range");
    return r;
}

FILTER(seccomp_skopeo_offline, SCMP_ACT_ERRNO(ENOSYS))
{
    return allow_without_network(filter);
}

FILTER(seccomp_skopeo, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_without_network(filter);

    r |= allow_groups(filter, CALLS_INTERNET);
    return r;
}
