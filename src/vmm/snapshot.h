/* Saving a stopped machine, and making a new one continue where it stopped. */
#pragma once

#include "vmm/vm.h"

struct snapshot_files {
    int state_fd;
    int memory_fd;
};

int snapshot_save(const struct vm *vm, const struct bus *bus, const struct snapshot_files *files,
                  struct error *err);

/* Creates `vm`, and fills in the devices of `bus`. -ENOEXEC if this host's processor cannot run it.
 */
int snapshot_restore(struct vm *vm, struct bus *bus, int kvm_fd, bool log_writes,
                     const struct snapshot_files *files, struct error *err);
