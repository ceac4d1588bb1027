/* Sandboxes for an ordinary user.
 *
 * The process moves into a user namespace where it is root, and where the jails' ids are that
 * user's subordinate ones. From then on it, and all that it starts, works as it would for the real
 * root.
 */
#pragma once

#include "base/error.h"

/* Does nothing for root. The caller must have one thread. A failure names its fix. */
int rootless_enter(struct error *err);
/* Whether this process has entered, or was started by one that had. */
bool rootless_is_active(void);

/* Returns a namespace in which a script can make an image as root would: any id that it gives a
 * file, but for root's own, is the jails' id of that number. */
int rootless_for_script(struct error *err);
