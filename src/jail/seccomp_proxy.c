/* The egress proxy's allowlist. It shares the host's network, so it gets no Unix socket: those with
 * abstract names belong to a network, and not to a file system. It cannot listen or fork either. */
#include "jail/seccomp_rules.h"

#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static const char *const allowed[] = {
    /* The jail's exec, the libraries, the resolver's settings and the trusted certificates. */
    "execve access faccessat open openat close read pread64 lseek fstat newfstatat fcntl readlink "
    "readlinkat arch_prctl set_tid_address prlimit64 getrlimit uname sysinfo",
    "brk mmap mprotect mremap munmap madvise",
    "futex rseq set_robust_list getpid gettid getuid geteuid getgid getegid sched_getaffinity "
    "sched_yield rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit "
    "exit_group",
    "clock_gettime clock_nanosleep gettimeofday time getrandom poll ppoll",
    "bind connect getsockname getsockopt setsockopt shutdown write writev sendto sendmsg sendmmsg "
    "recvfrom recvmsg",
};

FILTER(seccomp_proxy, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = 0;

    for (size_t i = 0; i < ARRAY_LEN(allowed); i++)
        r |= allow_by_name(filter, allowed[i]);
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                          SCMP_CMP(0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1, INT_IS(0, AF_INET));
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1, INT_IS(0, AF_INET6));
    /* To list the host's own addresses. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, INT_IS(0, AF_NETLINK),
                          INT_IS(2, NETLINK_ROUTE));
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1, INT_IS(1, FIONREAD));
    return r;
}

/* For the programs of net/network_only.h. They read files only to look up names and authorities. */
FILTER(seccomp_network, SCMP_ACT_ERRNO(ENOSYS))
{
    return allow_groups(filter, CALLS_BASIC | CALLS_THREADS | CALLS_READ_FILES | CALLS_INTERNET |
                                    CALLS_ACCEPT);
}

FILTER(seccomp_unix_client, SCMP_ACT_ERRNO(ENOSYS))
{
    return allow_groups(filter, CALLS_BASIC | CALLS_THREADS | CALLS_UNIX);
}
