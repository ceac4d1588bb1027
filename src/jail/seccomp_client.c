/* For the commands, once they hold their connection to a sandbox. */
#include "jail/seccomp_rules.h"

#include <asm/termbits.h>
#include <sys/ioctl.h>

static int allow_streams(scmp_filter_ctx filter)
{
    int r = allow_groups(filter, CALLS_BASIC | CALLS_THREADS);

    r |= allow_by_name(filter, "wait4"); /* for the children that it started earlier */
    return r;
}

/* It can use the descriptors that it has, and get no others from the file system or the network. */
FILTER(seccomp_streams, SCMP_ACT_ERRNO(ENOSYS))
{
    return allow_streams(filter);
}

/* It also passes signals on, and puts its terminal in raw mode and back. */
FILTER(seccomp_terminal, SCMP_ACT_ERRNO(ENOSYS))
{
    static const unsigned requests[] = {TCSETSW, TCSETSF, TCSETSW2, TCSETSF2};
    int r = allow_streams(filter);

    r |= allow_by_name(filter, "rt_sigtimedwait");
    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        r |= allow_if(filter, SCMP_SYS(ioctl), 1, requests[i]);
    return r;
}

/* It also works on files, in a root of its own. */
FILTER(seccomp_files, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_streams(filter);

    r |= allow_groups(filter, CALLS_READ_FILES | CALLS_WRITE_FILES);
    r |= allow_by_name(filter, "sendfile");
    return r;
}
