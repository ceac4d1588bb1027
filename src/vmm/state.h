/* A stopped machine, all but its RAM, and the file that holds it. docs/microvm.md has the layout.
 *
 * The file is hostile. Decoding checks all that the monitor itself relies on; KVM checks the
 * registers. Nothing here calls KVM.
 */
#pragma once

#include "base/buffer.h"
#include "vmm/bus.h"
#include "vmm/cpuid.h"
#include "vmm/memory_file.h"

#define STATE_VERSION 3
#define STATE_MAX_BYTES (8 * MIB)
#define STATE_MAX_MSRS 255 /* as many as KVM takes in one call */
#define STATE_IRQCHIPS 3   /* the two legacy controllers and the IOAPIC */

/* struct kvm_msr_list and struct kvm_msrs, with room. */
struct msr_list {
    uint32_t count;
    uint32_t indices[STATE_MAX_MSRS];
};

struct msr_values {
    uint32_t count;
    uint32_t padding;
    struct kvm_msr_entry entries[STATE_MAX_MSRS];
};

/* Stored as KVM lays them out, which is part of its stable interface. */
struct vcpu_registers {
    struct kvm_regs regs;
    struct kvm_sregs sregs;
    uint32_t xsave[1024];
    struct kvm_xcrs xcrs;
    struct kvm_debugregs debug;
    struct kvm_lapic_state lapic;
    struct kvm_vcpu_events events;
    struct kvm_mp_state mp_state;
    uint32_t padding;
};

struct vcpu_state {
    struct vcpu_registers registers;
    struct msr_values msrs;
};

struct state {
    uint64_t memory_bytes;
    uint32_t cpus;
    struct cpuid_signature processor;
    uint32_t tsc_khz;
    uint64_t clock_ns;
    struct kvm_irqchip irqchips[STATE_IRQCHIPS];
    struct virtio_state devices[DEVICE_COUNT];
    struct vcpu_state *vcpus;
    struct extents extents;
};

void state_done(struct state *state);
void state_encode(const struct state *state, struct buffer *buf);
/* Needs state_done() whatever it returns. */
int state_decode(struct state *state, struct cursor *cur, struct error *err);
