/* Gives the sandbox's user the files that cells have made.
 *
 * Cells run as root and commands as that user, and both work on the same files. No mode or ACL
 * would let the user chmod a cell's script, or enter the folder that mkdtemp() gave it, so the
 * files change their owner. The system's own folders, such as /etc, are left as they are.
 *
 * The interpreter leaves a note for each cell (cloche_interpreter/sharing.py). Without one, this
 * costs one system call. With one, it reads the folders that the sandbox has written to.
 */
#pragma once

#include "guest/guest.h"

/* Blocks until it is done, even if another thread began it. What cannot be given stays as it is. */
void handover_cell_files(const struct guest *guest);
