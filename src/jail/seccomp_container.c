/* The container tier's allowlist. A call that is not listed fails with ENOSYS, which makes programs
 * fall back as they would on an older kernel. */
#include "jail/seccomp_rules.h"

#include <linux/netlink.h>
#include <sched.h>
#include <sys/socket.h>

/* Absent on purpose: bpf, io_uring, userfaultfd, perf_event_open, the keyrings, ptrace and its
 * process_vm relatives, setns, the new mount interface, file handles, modules, the clocks' setters,
 * NUMA placement, vmsplice, and clone3, whose flags a filter cannot see. */
static const char *const allowed[] = {
    /* Files, all within the jail's mounts. */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync flock "
    "fstat fstatfs fsync ftruncate getcwd getdents getdents64 lchown link linkat lseek lstat mkdir "
    "mkdirat mknod mknodat newfstatat open openat openat2 pread64 preadv preadv2 pwrite64 pwritev "
    "pwritev2 read readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile "
    "splice stat statfs statx symlink symlinkat sync_file_range syncfs tee truncate umask unlink "
    "unlinkat utime utimensat utimes futimesat write writev",
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr "
    "lremovexattr lsetxattr removexattr setxattr",
    /* A process's own memory. */
    "brk madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap msync "
    "munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect get_mempolicy",
    /* Processes and threads, within the PID namespace. */
    "arch_prctl execve execveat exit exit_group fork vfork futex futex_waitv get_robust_list "
    "getpgid getpgrp getpid getppid getsid gettid pidfd_open pidfd_send_signal prctl "
    "restart_syscall rseq set_robust_list set_tid_address setpgid setsid wait4 waitid",
    "getcpu getpriority getrlimit getrusage ioprio_get prlimit64 sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler "
    "sched_rr_get_interval sched_setaffinity sched_setparam sched_setscheduler sched_yield "
    "setpriority setrlimit",
    /* Identity, within the user namespace. */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid "
    "setgid setgroups setregid setresgid setresuid setreuid setuid",
    /* Signals, timers and waiting. */
    "alarm getitimer kill pause rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd "
    "signalfd4 tgkill tkill",
    "clock_getres clock_gettime clock_nanosleep gettimeofday nanosleep time timer_create "
    "timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime "
    "timerfd_settime times",
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch pipe pipe2 poll ppoll pselect6 "
    "select",
    /* Sockets and System V IPC, within the network and IPC namespaces. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown",
    "msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget",
    /* Facts about the system. */
    "getrandom sysinfo uname",
    /* These only ever take rights away. */
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp",
    /* The agent's set-up. All but chroot need CAP_SYS_ADMIN, which is gone before a command runs.
     */
    "chroot mount sethostname umount2",
};

#define NEW_NAMESPACES                                                                         \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
     CLONE_NEWCGROUP)

#define SOCKET_TYPE_MASK 0xf /* the rest is flags */
#define SOCKET_TYPE_IS(type) SCMP_CMP(1, SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, type)

/* The guest's root has CAP_NET_RAW only so that programs which ask for it can start. The host's
 * kernel stays as shut as without it. */
static int allow_internet(scmp_filter_ctx filter, unsigned family)
{
    int r = 0;

    for (unsigned type = 0; type <= SOCKET_TYPE_MASK; type++) {
        const bool is_raw = type == SOCK_RAW || type == SOCK_PACKET;
        r |= seccomp_rule_add(filter, is_raw ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_ALLOW,
                              SCMP_SYS(socket), 2, INT_IS(0, family), SOCKET_TYPE_IS(type));
    }
    return r;
}

static int allow_by_argument(scmp_filter_ctx filter)
{
    int r = 0;

    /* A new user namespace would open much of the kernel that capabilities keep shut. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                          SCMP_CMP(0, SCMP_CMP_MASKED_EQ, NEW_NAMESPACES, 0));
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(unshare), 1,
                          SCMP_CMP(0, SCMP_CMP_MASKED_EQ, NEW_NAMESPACES, 0));

    /* Not AF_VSOCK, which no namespace confines, nor the families that load modules. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1, INT_IS(0, AF_UNIX));
    r |= allow_internet(filter, AF_INET);
    r |= allow_internet(filter, AF_INET6);
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, INT_IS(0, AF_NETLINK),
                          INT_IS(2, NETLINK_ROUTE));
    /* PAM carries on only after this error, which a kernel without auditing gives. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), SCMP_SYS(socket), 2,
                          INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_AUDIT));
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 1, INT_IS(0, AF_UNIX));

    /* No terminal or device of the host's is in the jail, so TIOCSTI has nothing to aim at. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 0);
    return r;
}

FILTER(seccomp_container, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_by_argument(filter);

    for (size_t i = 0; r == 0 && i < ARRAY_LEN(allowed); i++)
        r = allow_by_name(filter, allowed[i]);
    return r;
}
