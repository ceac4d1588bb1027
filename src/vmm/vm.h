/* A KVM virtual machine: its RAM, its interrupt controllers and its vCPUs, none of them running.
 *
 * It lasts as long as the process, so nothing here is ever released.
 */
#pragma once

#include "vmm/cpuid.h"
#include "vmm/memory.h"
#include "vmm/state.h"

#include <pthread.h>

struct vcpu {
    int fd;
    struct kvm_run *run;
};

struct vm {
    int fd;
    struct memory memory;
    struct cpuid_signature processor;
    struct msr_list msrs; /* those that KVM wants saved */
    unsigned cpus;
    struct vcpu *vcpus;
    pthread_mutex_t line_lock; /* held while an interrupt line is high */
};

struct vm_spec {
    uint64_t memory_bytes;
    unsigned cpus;
    bool log_writes;
    const struct cpuid_signature *processor; /* of a guest that is restored, or NULL */
};

int vm_create(struct vm *vm, int kvm_fd, const struct vm_spec *spec, struct error *err);

/* Makes the first vCPU start at `entry` in flat 32-bit mode, with `argument` in ebx. */
int vm_set_entry(const struct vm *vm, uint32_t entry, uint32_t argument, struct error *err);

/* For struct bus_wiring, whose context is the machine. Any thread may call it. */
void vm_interrupt(void *context, unsigned line);
