/* Getting one stopped vCPU's state out of KVM, and into a new one. */
#pragma once

#include "vmm/state.h"

int vcpu_state_save(int vcpu_fd, const struct msr_list *msrs, struct vcpu_state *state,
                    struct error *err);
/* The vCPU must have its CPUID and its time stamp counter, and never have run. */
int vcpu_state_restore(int vcpu_fd, const struct vcpu_state *state, struct error *err);
