/* For the commands, once they hold their connection to a sandbox. */
#include "jail/seccomp_rules.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <sched.h>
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

/* For the shell and git that make a patch outside a jail. They cannot reach a socket, signal
 * another process, make a namespace, or change by its path a file that Landlock would not protect.
 */
FILTER(seccomp_git, SCMP_ACT_ERRNO(ENOSYS))
{
    const uint64_t namespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET |
                                CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP | CLONE_PARENT;
    int r = allow_streams(filter);

    r |= allow_groups(filter, CALLS_READ_FILES);
    r |= allow_by_name(filter, "execve fork vfork arch_prctl set_tid_address uname getpgrp pipe "
                               "chdir umask rt_sigsuspend");
    r |= allow_by_name(filter,
                       "mkdir mkdirat unlink unlinkat rename renameat renameat2 link linkat");
    r |= allow_if(filter, SCMP_SYS(fcntl), 1, F_DUPFD);
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                          SCMP_CMP(0, SCMP_CMP_MASKED_EQ, namespaces, 0));
    return r;
}
