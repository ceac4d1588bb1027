/* The KVM monitor's allowlists. Neither lets it open a file, make a socket or start a process. */
#include "jail/seccomp_rules.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sched.h>
#include <sys/mman.h>

/* Never executable. */
static int allow_memory(scmp_filter_ctx filter, int call)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
}

static int allow_always(scmp_filter_ctx filter)
{
    int r = allow_memory(filter, SCMP_SYS(mmap));

    /* The devices, and the host's requests with the files that they bring. */
    r |= allow_by_name(filter, "readv writev preadv write epoll_wait epoll_pwait close");
    r |= allow_by_name(filter, "pwritev");
    /* Only to free a part of the guest's disk, never to take space. */
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fallocate), 1,
                          INT_IS(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE));
    r |= allow_by_name(filter, "recvmsg sendmsg ftruncate pwrite64 mincore");
    /* The C library's heap, and its threads: how they begin, are stopped, and end. */
    r |=
        allow_by_name(filter, "brk munmap mremap madvise futex rseq set_robust_list getpid tgkill");
    r |= allow_by_name(filter, "rt_sigprocmask rt_sigreturn restart_syscall exit exit_group");
    return r;
}

FILTER(seccomp_monitor_running, SCMP_ACT_KILL_PROCESS)
{
    /* To run and interrupt the guest, and to read its state. Nothing that changes the machine. */
    static const uint32_t requests[] = {
#ifdef __x86_64__
        KVM_RUN,           KVM_IRQ_LINE,    KVM_GET_MP_STATE, KVM_GET_VCPU_EVENTS, KVM_GET_REGS,
        KVM_GET_SREGS,     KVM_GET_XSAVE,   KVM_GET_XCRS,     KVM_GET_DEBUGREGS,   KVM_GET_LAPIC,
        KVM_GET_MSRS,      KVM_GET_IRQCHIP, KVM_GET_CLOCK,    KVM_GET_TSC_KHZ,
#endif
        KVM_GET_DIRTY_LOG,
    };
    int r = allow_always(filter);

    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1, INT_IS(1, requests[i]));
    return r;
}

/* The C library tries clone3 and others, and does without them. */
FILTER(seccomp_monitor_starting, SCMP_ACT_ERRNO(ENOSYS))
{
    int r = allow_always(filter);

    r |= allow_memory(filter, SCMP_SYS(mprotect));
    r |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                          SCMP_CMP(0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    /* The jail's own exec, and the C library's start. */
    r |=
        allow_by_name(filter, "execve arch_prctl set_tid_address prlimit64 getrandom rt_sigaction");
    /* Building the machine, and then the second filter. */
    r |= allow_by_name(filter,
                       "ioctl read pread64 lseek fcntl epoll_create1 epoll_ctl prctl seccomp");
    /* To record a working set, and to time KVM. */
    r |= allow_by_name(filter, "fdatasync fadvise64 setitimer clock_gettime");
    return r;
}
