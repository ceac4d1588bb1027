/* A snapshot's RAM: a sparse file, byte for byte as the monitor maps it. */
#pragma once

#include "vmm/state.h"

/* Writes the pages that are not zero, and sets the state's extents. */
int memory_file_save(const struct memory *memory, int fd, struct state *state, struct error *err);

/* Maps the extents copy-on-write. Clones share what they only read, and nothing is read here, so
 * the cost does not grow with the RAM. */
int memory_file_map(const struct memory *memory, int fd, const struct state *state,
                    struct error *err);
