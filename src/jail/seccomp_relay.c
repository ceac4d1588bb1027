/* The allowlist of the keeper's jailed half. It only moves bytes between descriptors that it has or
 * is sent. No call takes a path, makes a socket or a process, maps code or reaches another process.
 * It lacks sendmsg(), since a descriptor whose closing blocks would stop the keeper's clock. */
#include "jail/seccomp_rules.h"

#include <fcntl.h>
#include <sys/mman.h>

FILTER(seccomp_relay, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_by_name(filter, "read write recvmsg shutdown getpeername close poll ppoll");

    r |= allow_by_name(filter, "brk mremap munmap restart_syscall exit_group");
    r |= allow_if(filter, SCMP_SYS(madvise), 2, MADV_DONTNEED);
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 2,
                          SCMP_CMP(2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0),
                          SCMP_CMP(3, SCMP_CMP_MASKED_EQ, MAP_ANONYMOUS, MAP_ANONYMOUS));
    r |= allow_if(filter, SCMP_SYS(fcntl), 1, F_DUPFD_CLOEXEC);
    r |= allow_if(filter, SCMP_SYS(fcntl), 1, F_GETFL);
    r |= allow_if(filter, SCMP_SYS(fcntl), 1, F_SETFL);
    r |= allow_if(filter, SCMP_SYS(fcntl), 1, F_GETPIPE_SZ);
    r |= allow_if(filter, SCMP_SYS(fcntl), 1, F_SETPIPE_SZ);
    return r;
}
