/* KVM's calls have side effects on each other's state, so the order of each list here matters. */
#include "vmm/vcpu_state.h"

#include "vmm/tsc.h"

#include <sys/ioctl.h>

#define MSR_TSC_DEADLINE 0x6e0
#define MSR_HYPER_V_FIRST 0x40000000
#define MSR_HYPER_V_LAST 0x400001ff

struct step {
    unsigned long request;
    const char *name;
    size_t offset;
};

#define STEP(request, member)                                      \
    {                                                              \
        request, #request, offsetof(struct vcpu_registers, member) \
    }

static const struct step saving[] = {
    STEP(KVM_GET_MP_STATE, mp_state), /* acts on a pending INIT or SIPI, which can reset the rest */
    STEP(KVM_GET_VCPU_EVENTS, events), /* moves a pending fault's details into CR2 or DR6 */
    STEP(KVM_GET_REGS, regs),          STEP(KVM_GET_SREGS, sregs),
    STEP(KVM_GET_XSAVE, xsave), /* large enough, since the guest is not offered AMX */
    STEP(KVM_GET_XCRS, xcrs),          STEP(KVM_GET_DEBUGREGS, debug),
    STEP(KVM_GET_LAPIC, lapic),
};

static const struct step restoring[] = {
    STEP(KVM_SET_MP_STATE, mp_state),  STEP(KVM_SET_REGS, regs), /* clears a pending exception */
    STEP(KVM_SET_SREGS, sregs), /* sets the APIC's mode, which says how to read its registers */
    STEP(KVM_SET_XCRS, xcrs),          STEP(KVM_SET_XSAVE, xsave), STEP(KVM_SET_DEBUGREGS, debug),
    STEP(KVM_SET_LAPIC, lapic), /* before the MSRs: a deadline counts only in deadline mode */
    STEP(KVM_SET_VCPU_EVENTS, events),
};

static int take_steps(int fd, const struct step *steps, size_t count,
                      const struct vcpu_registers *registers, struct error *err)
{
    for (const struct step *step = steps; step < steps + count; step++) {
        if (ioctl(fd, step->request, (const char *)registers + step->offset) < 0)
            return err_sys(err, "%s", step->name);
    }
    return 0;
}

/* KVM's list includes some that a vCPU with our CPUID does not have. Those are left out. */
static bool append_msr(int fd, uint32_t index, struct msr_values *all)
{
    struct msr_values one = {.count = 1, .entries[0].index = index};

    if (all->count == STATE_MAX_MSRS || ioctl(fd, KVM_GET_MSRS, &one) != 1)
        return false;
    all->entries[all->count++] = one.entries[0];
    return true;
}

int vcpu_state_save(int vcpu_fd, const struct msr_list *msrs, struct vcpu_state *state,
                    struct error *err)
{
    struct msr_values *values = &state->msrs;

    *state = (struct vcpu_state){0};
    int r = take_steps(vcpu_fd, saving, ARRAY_LEN(saving), &state->registers, err);
    if (r < 0)
        return r;

    /* The deadline comes last, because KVM measures it from the counter. */
    if (!append_msr(vcpu_fd, MSR_TSC, values))
        return err_set(err, -EIO, "KVM does not give the time stamp counter");
    for (uint32_t i = 0; i < msrs->count; i++) {
        uint32_t index = msrs->indices[i];
        bool not_offered = index >= MSR_HYPER_V_FIRST && index <= MSR_HYPER_V_LAST;
        if (index != MSR_TSC && index != MSR_TSC_DEADLINE && !not_offered)
            append_msr(vcpu_fd, index, values);
    }
    if (!append_msr(vcpu_fd, MSR_TSC_DEADLINE, values))
        return err_set(err, -EIO, "KVM does not give the timer's deadline");

    /* A timer that fired after we read the APIC is in neither. Have it fire again: one interrupt
     * too many does no harm, and one too few stops the guest's timers for good. */
    struct kvm_msr_entry *deadline = &values->entries[values->count - 1];
    if (deadline->data == 0)
        deadline->data = values->entries[0].data;
    return 0;
}

/* Which of these KVM has, and which values it takes, changes with the host's kernel and microcode.
 * A guest runs on without them. */
static bool is_dispensable(uint32_t index)
{
    static const uint32_t ranges[][2] = {
        {0x48, 0x48},             /* speculation control */
        {0x8b, 0x8b},             /* the microcode's version */
        {0xc1, 0xc8},             /* Intel's performance counters */
        {0xce, 0xce},             /* facts about the platform */
        {0xe1, 0xe1},             /* WAITPKG's limit */
        {0x10a, 0x10a},           /* which mitigations are needed */
        {0x122, 0x122},           /* TSX control */
        {0x186, 0x18d},           /* the counters' events */
        {0x309, 0x30b},           /* fixed counters */
        {0x345, 0x345},           /* the counters' capabilities */
        {0x38d, 0x390},           /* their controls */
        {0x480, 0x493},           /* nested virtualization's capabilities */
        {0xc0000104, 0xc0000104}, /* its TSC ratio */
        {0xc0000300, 0xc0000303}, /* the controls of AMD's counters */
        {0xc0010000, 0xc0010007}, /* its first four counters */
        {0xc001011f, 0xc001011f}, /* its speculation control */
        {0xc0010200, 0xc001020b}, /* its later counters */
        {0xc0011029, 0xc0011029}, /* whether LFENCE serialises */
    };

    for (size_t i = 0; i < ARRAY_LEN(ranges); i++) {
        if (index >= ranges[i][0] && index <= ranges[i][1])
            return true;
    }
    return false;
}

/* KVM stops at the first that it refuses. One that the guest never used is 0, and is not missed. */
static int access_msrs(int fd, unsigned long request, struct msr_values *msrs,
                       const struct kvm_msr_entry *saved, struct error *err)
{
    struct msr_values rest;

    for (uint32_t at = 0; at < msrs->count; at++) {
        rest = (struct msr_values){.count = msrs->count - at};
        memcpy(rest.entries, msrs->entries + at, rest.count * sizeof(*rest.entries));
        int done = ioctl(fd, request, &rest);
        if (done < 0)
            return err_sys(err, "restore the MSRs");
        memcpy(msrs->entries + at, rest.entries, (size_t)done * sizeof(*rest.entries));
        at += (uint32_t)done;
        if (at < msrs->count && saved[at].data != 0 && !is_dispensable(saved[at].index))
            return err_set(err, -ENOEXEC, "this host's KVM refuses the MSR %#x", saved[at].index);
    }
    return 0;
}

/* Only those that differ from a new vCPU's. Many that KVM lists cannot be written, or act if so. */
static int restore_msrs(int fd, const struct msr_values *saved, struct error *err)
{
    struct msr_values fresh = *saved, changed = {0};

    int r = access_msrs(fd, KVM_GET_MSRS, &fresh, saved->entries, err);
    if (r < 0)
        return r;
    for (uint32_t i = 0; i < saved->count; i++) {
        if (fresh.entries[i].data != saved->entries[i].data && saved->entries[i].index != MSR_TSC)
            changed.entries[changed.count++] = saved->entries[i];
    }
    return access_msrs(fd, KVM_SET_MSRS, &changed, changed.entries, err);
}

int vcpu_state_restore(int vcpu_fd, const struct vcpu_state *state, struct error *err)
{
    int r = take_steps(vcpu_fd, restoring, ARRAY_LEN(restoring), &state->registers, err);
    if (r < 0)
        return r;
    return restore_msrs(vcpu_fd, &state->msrs, err);
}
