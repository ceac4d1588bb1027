/* The groups of calls that filters share. */
#include "jail/seccomp.h"
#include "jail/seccomp_rules.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define SOCKET_TYPE_MASK 0xf

int allow_by_name(scmp_filter_ctx filter, const char *names)
{
    AUTO_FREE char *copy = strdup(names);
    char *rest = copy;
    int r = copy ? 0 : -ENOMEM;

    for (const char *name; r == 0 && (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        if (number == __NR_SCMP_ERROR) {
            fprintf(stderr, "libseccomp does not know %s\n", name);
            return -EINVAL;
        }
        if (number >= 0) /* otherwise this architecture has no such call */
            r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    return r;
}

int allow_if(scmp_filter_ctx filter, int call, unsigned index, uint32_t value)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1, INT_IS(index, value));
}

static int allow_without_bits(scmp_filter_ctx filter, int call, unsigned index, uint32_t bits)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(index, SCMP_CMP_MASKED_EQ, bits, 0));
}

/* Not datagrams: such a socket can send to any address, even when it is one of a pair. */
static int allow_unix_streams(scmp_filter_ctx filter, int call)
{
    static const unsigned types[] = {SOCK_STREAM, SOCK_SEQPACKET};
    int r = 0;

    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 2, INT_IS(0, AF_UNIX),
                              SCMP_CMP(1, SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, types[i]));
    return r;
}

static int allow_basic(scmp_filter_ctx filter)
{
    static const char *const calls[] = {
        "brk madvise mmap mprotect mremap munmap memfd_create",
        "clock_getres clock_gettime clock_nanosleep gettimeofday nanosleep time getrandom",
        "futex restart_syscall sched_yield exit exit_group",
        "getpid getppid gettid getuid geteuid getgid getegid getrlimit",
        "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack signalfd4",
        "poll ppoll epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 pipe2",
        "read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3",
        "fstat newfstatat fstatfs fgetxattr flock fsync fdatasync ftruncate",
        "recvfrom recvmsg sendto sendmsg shutdown getsockopt getsockname getpeername",
    };
    /* Not F_SETOWN, which has the kernel send signals to any process. */
    static const unsigned commands[] = {F_DUPFD_CLOEXEC, F_GETFD,     F_SETFD,      F_GETFL,
                                        F_SETFL,         F_GETLK,     F_SETLK,      F_SETLKW,
                                        F_ADD_SEALS,     F_GET_SEALS, F_GETPIPE_SZ, F_SETPIPE_SZ};
    /* Not TIOCSTI, which types on the user's terminal. */
    static const unsigned requests[] = {FIONREAD, FIONBIO, TCGETS, TCGETS2, TIOCGWINSZ};
    int r = allow_unix_streams(filter, SCMP_SYS(socketpair));

    for (size_t i = 0; i < ARRAY_LEN(calls); i++)
        r |= allow_by_name(filter, calls[i]);
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        r |= allow_if(filter, SCMP_SYS(fcntl), 1, commands[i]);
    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        r |= allow_if(filter, SCMP_SYS(ioctl), 1, requests[i]);
    r |= allow_if(filter, SCMP_SYS(kill), 0, SECCOMP_OWN_PID);
    r |= allow_if(filter, SCMP_SYS(tgkill), 0, SECCOMP_OWN_PID);
    r |= allow_if(filter, SCMP_SYS(prlimit64), 0, 0);
    return r;
}

/* The C library tries clone3(), whose flags a filter cannot see, and falls back on ENOSYS. */
static int allow_threads(scmp_filter_ctx filter)
{
    int r = allow_by_name(filter, "rseq set_robust_list sched_getaffinity sysinfo");

    r |= allow_if(filter, SCMP_SYS(prctl), 0, PR_SET_NAME);
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                          SCMP_CMP(0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    return r;
}

static int allow_reading_files(scmp_filter_ctx filter)
{
    return allow_by_name(filter, "open openat openat2 access faccessat faccessat2 stat lstat statx "
                                 "statfs readlink readlinkat getdents64 getcwd");
}

/* A file can be created with a set-id bit, but loses it at the first write. */
static int allow_writing_files(scmp_filter_ctx filter)
{
    int r = allow_by_name(filter, "mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 "
                                  "link linkat symlink symlinkat utimensat fallocate umask "
                                  "fsetxattr fremovexattr");

    r |= allow_without_bits(filter, SCMP_SYS(fchmod), 1, S_ISUID | S_ISGID);
    r |= allow_without_bits(filter, SCMP_SYS(fchmodat), 2, S_ISUID | S_ISGID);
    return r;
}

static int allow_internet(scmp_filter_ctx filter)
{
    int r = allow_by_name(filter, "bind connect setsockopt sendmmsg uname");

    r |= allow_if(filter, SCMP_SYS(socket), 0, AF_INET);
    r |= allow_if(filter, SCMP_SYS(socket), 0, AF_INET6);
    /* getaddrinfo() lists the host's own addresses. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, INT_IS(0, AF_NETLINK),
                          INT_IS(2, NETLINK_ROUTE));
    return r;
}

static int allow_unix(scmp_filter_ctx filter)
{
    int r = allow_by_name(filter, "connect setsockopt");

    r |= allow_unix_streams(filter, SCMP_SYS(socket));
    return r;
}

static int allow_accepting(scmp_filter_ctx filter)
{
    return allow_by_name(filter, "accept accept4 setsockopt");
}

int allow_groups(scmp_filter_ctx filter, unsigned groups)
{
    static const struct {
        enum call_group group;
        int (*allow)(scmp_filter_ctx filter);
    } table[] = {
        {CALLS_BASIC, allow_basic},
        {CALLS_THREADS, allow_threads},
        {CALLS_READ_FILES, allow_reading_files},
        {CALLS_WRITE_FILES, allow_writing_files},
        {CALLS_INTERNET, allow_internet},
        {CALLS_UNIX, allow_unix},
        {CALLS_ACCEPT, allow_accepting},
    };
    int r = 0;

    for (size_t i = 0; i < ARRAY_LEN(table); i++) {
        if (groups & table[i].group)
            r |= table[i].allow(filter);
    }
    return r;
}
