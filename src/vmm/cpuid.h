/* The processor that the guest sees: the host's, as one package of single-threaded cores, less each
 * feature that has state which a snapshot would not hold. */
#pragma once

#include "base/error.h"

#include <linux/kvm.h>

#define CPUID_MAX_ENTRIES 256
#define CPUID_SIGNATURE_WORDS 24

/* struct kvm_cpuid2, with room. */
struct cpuid {
    uint32_t count;
    uint32_t padding;
    struct kvm_cpuid_entry2 entries[CPUID_MAX_ENTRIES];
};

/* What a running guest has come to rely on, and is shown again when it is restored. */
struct cpuid_signature {
    uint32_t words[CPUID_SIGNATURE_WORDS];
};

int cpuid_read_host(struct cpuid *cpuid, int kvm_fd, struct error *err);
/* Makes the host's table a guest's. `saved` is NULL for a new one. -ENOEXEC if the host cannot run
 * what a saved one may use. */
int cpuid_fit(struct cpuid *cpuid, unsigned cpus, const struct cpuid_signature *saved,
              struct error *err);
/* Makes the table that of one vCPU. */
void cpuid_set_id(struct cpuid *cpuid, unsigned id);
struct cpuid_signature cpuid_signature(const struct cpuid *cpuid);
