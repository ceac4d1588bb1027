/* For the commands, once they hold their connection to a sandbox. */
#include "jail/seccomp_rules.h"

/* It can use the descriptors that it has, and get no others from the file system or the network. */
FILTER(seccomp_streams, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_groups(filter, CALLS_BASIC);

    r |= allow_by_name(filter, "wait4"); /* for the children that it started earlier */
    return r;
}

/* It also works on files, in a root of its own. */
FILTER(seccomp_files, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_groups(filter, CALLS_BASIC | CALLS_READ_FILES | CALLS_WRITE_FILES);

    r |= allow_by_name(filter, "wait4 sendfile");
    return r;
}
