#include "vmm/tsc.h"

#include <sys/ioctl.h>

/* Linux measures the counter's rate anew at each boot. KVM itself ignores this much difference. */
#define TOLERANCE_PPM 250
#define DETOUR_MS UINT64_C(3600000)
#define TRIES 3

static int restore_rate(const struct vm *vm, uint32_t saved_khz, struct error *err)
{
    int64_t host_khz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);

    if (host_khz < 0)
        return err_sys(err, "read the rate of the time stamp counter");
    if (host_khz == saved_khz)
        return 0;
    bool is_near = llabs(host_khz - saved_khz) * 1000000 <= host_khz * TOLERANCE_PPM;
    if (!is_near && ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) <= 0)
        return err_set(
            err, -ENOEXEC,
            "its time stamp counter ran at %u kHz, and this host's runs at %lld and cannot "
            "be scaled; resume it on a host like the one that saved it",
            saved_khz, (long long)host_khz);
    for (unsigned id = 0; id < vm->cpus; id++) {
        /* A rate that is near is only noted, for the next save, and KVM may decline to. */
        if (ioctl(vm->vcpus[id].fd, KVM_SET_TSC_KHZ, (unsigned long)saved_khz) < 0 && !is_near)
            return err_sys(err, "scale the time stamp counter to %u kHz", saved_khz);
    }
    return 0;
}

static bool access_counter(const struct vm *vm, unsigned id, unsigned long request, uint64_t *value)
{
    struct msr_values msrs = {.count = 1, .entries[0] = {.index = MSR_TSC, .data = *value}};

    bool done = ioctl(vm->vcpus[id].fd, request, &msrs) == 1;
    *value = msrs.entries[0].data;
    return done;
}

/* KVM takes a value within a second of the last one written as a wish for that same counter, which
 * is what joins the vCPUs. Before Linux 6.7 a new vCPU's 0 counts as such a write, so the counter
 * of a guest that was saved in its first second would silently stay as it is. Hence the detour. */
static bool write_counters(const struct vm *vm, uint64_t saved, uint32_t khz)
{
    bool done = access_counter(vm, 0, KVM_SET_MSRS, &(uint64_t){saved + DETOUR_MS * khz});

    for (unsigned id = 0; done && id < vm->cpus; id++)
        done = access_counter(vm, id, KVM_SET_MSRS, &(uint64_t){saved});
    return done;
}

/* Read in turn, and the first one once more, they must never go back. */
static bool counters_agree(const struct vm *vm, uint64_t saved, uint32_t khz)
{
    uint64_t latest = saved;

    for (unsigned turn = 0; turn <= vm->cpus; turn++) {
        uint64_t now = 0;
        if (!access_counter(vm, turn < vm->cpus ? turn : 0, KVM_GET_MSRS, &now) || now < latest)
            return false;
        latest = now;
    }
    return latest - saved < DETOUR_MS * khz;
}

int tsc_restore(const struct vm *vm, const struct state *state, struct error *err)
{
    /* Each vCPU's was read after all had stopped, so the guest has seen nothing later than this. */
    const struct msr_values *first = &state->vcpus[0].msrs;

    if (first->count == 0 || first->entries[0].index != MSR_TSC || state->tsc_khz == 0)
        return err_set(err, -EBADMSG, "the snapshot's state has no time stamp counter");
    uint64_t saved = first->entries[0].data;
    int r = restore_rate(vm, state->tsc_khz, err);
    if (r < 0)
        return r;
    /* On a busy host, over a second may pass between two writes. */
    for (int tries = 0; tries < TRIES; tries++) {
        if (write_counters(vm, saved, state->tsc_khz) && counters_agree(vm, saved, state->tsc_khz))
            return 0;
    }
    return err_set(err, -EIO, "KVM does not keep the time stamp counter that it is given");
}
