#include "vmm/snapshot.h"

#include "base/io.h"
#include "vmm/memory_file.h"
#include "vmm/tsc.h"
#include "vmm/vcpu_state.h"

#include <sys/ioctl.h>

static int save_kvm_state(const struct vm *vm, struct state *state, struct error *err)
{
    struct kvm_clock_data clock = {0};

    state->vcpus = calloc(vm->cpus, sizeof(*state->vcpus));
    if (!state->vcpus)
        return err_set(err, -ENOMEM, "out of memory");
    for (unsigned id = 0; id < vm->cpus; id++) {
        int r = vcpu_state_save(vm->vcpus[id].fd, &vm->msrs, &state->vcpus[id], err);
        if (r < 0)
            return err_wrap(err, r, "save vCPU %u", id);
    }
    for (uint32_t id = 0; id < STATE_IRQCHIPS; id++) {
        state->irqchips[id].chip_id = id;
        if (ioctl(vm->fd, KVM_GET_IRQCHIP, &state->irqchips[id]) < 0)
            return err_sys(err, "save the interrupt controllers");
    }

    int tsc_khz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
    if (tsc_khz < 0 || ioctl(vm->fd, KVM_GET_CLOCK, &clock) < 0)
        return err_sys(err, "save the clocks");
    state->tsc_khz = (uint32_t)tsc_khz;
    state->clock_ns = clock.clock;
    return 0;
}

int snapshot_save(const struct vm *vm, const struct bus *bus, const struct snapshot_files *files,
                  struct error *err)
{
    AUTO_BUFFER struct buffer encoded = {0};
    AUTO(state_done)
    struct state state = {
        .memory_bytes = vm->memory.size,
        .cpus = vm->cpus,
        .processor = vm->processor,
    };

    for (size_t i = 0; i < DEVICE_COUNT; i++)
        state.devices[i] = bus->devices[i].state;
    int r = save_kvm_state(vm, &state, err);
    if (r < 0)
        return r;
    /* Second, because KVM may write to the RAM while it is asked. */
    r = memory_file_save(&vm->memory, files->memory_fd, &state.extents, err);
    if (r < 0)
        return r;

    state_encode(&state, &encoded);
    if (encoded.failed || write_all_at(files->state_fd, encoded.data, encoded.len, 0) < 0)
        return err_sys(err, "write the state");
    return 0;
}

static int restore_kvm_state(const struct vm *vm, const struct state *state, struct error *err)
{
    /* First, because KVM measures a timer's deadline from it. */
    int r = tsc_restore(vm, state, err);
    if (r < 0)
        return r;
    for (unsigned id = 0; id < vm->cpus; id++) {
        r = vcpu_state_restore(vm->vcpus[id].fd, &state->vcpus[id], err);
        if (r < 0)
            return err_wrap(err, r, "restore vCPU %u", id);
    }
    /* After the vCPUs, since the IOAPIC looks at their APICs, and may deliver to them. */
    for (uint32_t id = 0; id < STATE_IRQCHIPS; id++) {
        if (ioctl(vm->fd, KVM_SET_IRQCHIP, &state->irqchips[id]) < 0)
            return err_sys(err, "restore the interrupt controllers");
    }
    /* For the guest no time has passed. Its agent is told the date. */
    if (ioctl(vm->fd, KVM_SET_CLOCK, &(struct kvm_clock_data){.clock = state->clock_ns}) < 0)
        return err_sys(err, "restore the clock");
    return 0;
}

int snapshot_restore(struct vm *vm, struct bus *bus, int kvm_fd, bool log_writes,
                     const struct snapshot_files *files, struct error *err)
{
    AUTO_BUFFER struct buffer encoded = {0};
    AUTO(state_done) struct state state = {0};

    if (read_all(files->state_fd, &encoded, STATE_MAX_BYTES) < 0)
        return err_sys(err, "read the snapshot's state");
    struct cursor cur = cursor_over(encoded.data, encoded.len);

    int r = state_decode(&state, &cur, err);
    if (r < 0)
        return r;
    r = vm_create(vm, kvm_fd,
                  &(struct vm_spec){state.memory_bytes, state.cpus, log_writes, &state.processor},
                  err);
    if (r < 0)
        return r;
    /* First, because KVM writes to the guest's clock pages when it is told of them. */
    r = memory_file_map(&vm->memory, files->memory_fd, &state.extents, err);
    if (r < 0)
        return r;
    r = restore_kvm_state(vm, &state, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < DEVICE_COUNT; i++)
        bus->devices[i].state = state.devices[i];
    return 0;
}
