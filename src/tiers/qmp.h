/* Saving and loading a QEMU's state over its control socket, which speaks QMP.
 *
 * The guest's RAM is not part of that state. It lives in a file that QEMU maps.
 */
#pragma once

#include "base/error.h"

/* Blocks until the state is in `state_fd`. The guest stays stopped. */
int qmp_save(int fd, int state_fd, uint64_t deadline_ms, struct error *err);

/* Does not wait, and so works before QEMU has started. A QEMU that cannot load the state exits. */
int qmp_load(int fd, int state_fd, struct error *err);

/* Lets the guest run again after qmp_save(). */
void qmp_continue(int fd);
