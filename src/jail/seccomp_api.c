/* For cloche-api. It accepts connections, but cannot make a socket, connect or run a program. */
#include "jail/seccomp_rules.h"

FILTER(seccomp_api, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_groups(filter, CALLS_BASIC | CALLS_THREADS | CALLS_READ_FILES | CALLS_ACCEPT);

    r |= allow_by_name(filter, "fallocate"); /* for the room that the database's log keeps */
    return r;
}
