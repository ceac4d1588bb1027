/* Asking the monitor, or QEMU's shim, to fill a snapshot's files. See wire/monitor.h. */
#pragma once

#include "tiers/engine.h"
#include "wire/monitor.h"

/* Creates the files in `names`, which ends with NULL, and blocks until they are filled. */
int vm_save_files(int line_fd, const struct save *save, enum monitor_request request,
                  const char *const *names, struct error *err);
