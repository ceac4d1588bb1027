/* What the microvm tier's two engines share: the guest's kernel, initramfs, size and files. */
#pragma once

#include "tiers/engine.h"

#define VM_TIER_NAME "microvm"

/* In a snapshot's folder. */
#define VM_SNAPSHOT_STATE "state"
#define VM_SNAPSHOT_MEMORY "memory"

extern const char vm_guest_arguments[]; /* the kernel's command line */

/* Fills in the runtime's kernel_dir and version. */
int vm_guest_probe(struct runtime *runtime, struct error *err);
int vm_guest_fingerprint(const struct runtime *runtime, struct digest *digest, struct error *err);

struct shape vm_guest_shape(struct cgroup_limits limits);
/* `engine_bytes` and `engine_threads` are what the engine needs beyond the guest's RAM and CPUs. */
struct cgroup_limits vm_guest_host_limits(struct cgroup_limits limits, uint64_t engine_bytes,
                                          uint64_t engine_threads);

int vm_guest_kernel_path(const struct runtime *runtime, char path[PATH_MAX], struct error *err);
/* These return a descriptor. */
int vm_guest_open_initramfs(const struct runtime *runtime, struct error *err);
int vm_guest_open_state(const struct launch *launch, const char *name, struct error *err);
int vm_guest_create_state(const struct save *save, const char *name, struct error *err);

/* Sets the launch's mapped_bytes. -ENOENT if the snapshot has no memory file. */
int vm_guest_measure_memory(struct launch *launch, struct error *err);

/* Makes a line to the runtime: sets `ret_fd` to our end, and returns the other. */
int vm_guest_open_line(int *ret_fd, int socket_type, struct error *err);
