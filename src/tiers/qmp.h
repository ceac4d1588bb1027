/* Saving and loading a QEMU's state over its control socket, which speaks QMP.
 *
 * RAM that QEMU takes to be shared with a file is not part of that state.
 */
#pragma once

#include "base/error.h"

/* Stops the guest, and blocks until its state is in `state_fd`. */
int qmp_save(int fd, int state_fd, uint64_t deadline_ms, struct error *err);

/* Does not wait, and so works before QEMU has started. A QEMU that cannot load the state exits. */
int qmp_load(int fd, int state_fd, struct error *err);

/* Lets the guest run again after qmp_save(). */
void qmp_continue(int fd);
