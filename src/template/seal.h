/* Turns a freshly built root file system into an image's. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

/* Gives every file its owner in a jail's range of ids, drops device nodes, FIFOs and sockets, and
 * adds names, modes, owners and contents to `digest`. */
int seal_rootfs(int root_fd, struct digest *digest, uint64_t *ret_bytes, struct error *err);
