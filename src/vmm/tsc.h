/* The guest's time stamp counter, across a restore. */
#pragma once

#include "vmm/vm.h"

#define MSR_TSC 0x10

/* Gives all the new vCPUs the saved rate, and one counter that goes on from where it was. */
int tsc_restore(const struct vm *vm, const struct state *state, struct error *err);
