/* Whether this host has a KVM that is worth using, and the monitor's place in a jail. */
#pragma once

#include "tiers/engine.h"

#define KVM_MONITOR "cloche-vmm"

/* Returns a descriptor of /dev/kvm. */
int kvm_host_open(struct error *err);

/* Returns 0 if KVM runs a guest's kernel at speed. Takes a moment once after each boot of the host,
 * and never hangs. */
int kvm_host_check(const struct home *home, struct error *err);
/* One word for what that returned: usable, absent, denied, slow or broken. */
const char *kvm_host_state(int verdict);

/* A jail that holds nothing but the monitor. `mounts` is room for the spec to point to. */
struct jail_spec kvm_host_jail(const char *monitor, struct jail_mount mounts[2]);
/* What makes a usable KVM slower than it could be, and the fix; or "". */
const char *kvm_host_warning(void);
