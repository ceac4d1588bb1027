/* The host's folders that the workload is shown, read-only. A jail has the Nth at GUEST_FOLDERS/N.
 * A virtual machine cannot, and gets a copy in its scratch space. */
#pragma once

#include "guest/guest.h"

/* `targets` ends with NULL. The system must be an overlay, so that they can be created. */
int mounts_mount(struct guest *guest, const char *const *targets, bool are_copies,
                 struct error *err);

/* Moves the caller to where the copy of the Nth is to be written. Returns -1 and sets errno. */
int mounts_enter_copy(const struct guest *guest, uint32_t index);
