/* A snapshot's RAM: a sparse file, byte for byte as the monitor maps it. */
#pragma once

#include "vmm/memory.h"

#define EXTENTS_MAX 8192

struct extent {
    uint64_t offset;
    uint64_t size;
};

/* The parts of the RAM that the file holds. The rest is zero. */
struct extents {
    uint32_t count;
    struct extent *items; /* ascending, and made of whole huge pages */
};

void extents_done(struct extents *extents);

/* Writes the pages that are not zero. `extents` starts empty, here and in the next. */
int memory_file_save(const struct memory *memory, int fd, struct extents *extents,
                     struct error *err);
/* Finds them from the file's holes. */
int memory_file_find_extents(const struct memory *memory, int fd, struct extents *extents,
                             struct error *err);

/* Maps the extents copy-on-write. Clones share what they only read, and nothing is read here, so
 * the cost does not grow with the RAM. */
int memory_file_map(const struct memory *memory, int fd, const struct extents *extents,
                    struct error *err);
