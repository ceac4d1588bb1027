/* Whether this host's KVM runs a guest's kernel on the processor itself.
 *
 * That /dev/kvm opens proves little. Some implementations (PVM, for one) interpret a stock kernel's
 * instructions, thousands of times slower, and fail at the first that they do not know.
 */
#pragma once

#include "base/error.h"

/* Counts in a guest's ring 0 for a few milliseconds, and in this process for as long. Returns
 * -ETIME if the guest falls far behind. */
int probe_speed(int kvm_fd, struct error *err);
