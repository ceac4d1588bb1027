/* Turns what an overlay has left in its upper folder into a layer, as template/stack.h has them. */
#pragma once

#include "base/error.h"

/* Gives each opaque folder a whiteout for every name that it hides, and removes the overlay's
 * attributes. Also removes what changes nothing: an empty folder or file that is so beneath, and a
 * whiteout that hides nothing. `lower_fd` shows all that lies beneath, and is -1 if nothing does.
 */
int whiteouts_settle(int upper_fd, int lower_fd, struct error *err);
