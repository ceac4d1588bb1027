/* The pages that a guest touches just after its restore, and the file that lists them.
 *
 * Left alone, each costs an exit from the guest, and one that is read and then written costs two.
 * Mapping them all beforehand is cheaper. The list is only a hint, but its file is hostile.
 */
#pragma once

#include "base/buffer.h"
#include "vmm/vm.h"

#define WORKING_SET_VERSION 1
#define WORKING_SET_MAX_PAGES 8192
#define WORKING_SET_MAX_BYTES (WORKING_SET_MAX_PAGES * 12 + 12)

/* Pages that are adjacent, and that were used in the same way. */
struct page_run {
    uint32_t first;
    uint32_t count;
    bool written;
};

typedef void (*page_run_fn)(void *context, const struct page_run *run);

/* Visits the file's runs, each within `memory_bytes`, and no more pages than the limit. */
int working_set_decode(struct cursor *cur, uint64_t memory_bytes, page_run_fn visit, void *context,
                       struct error *err);

int working_set_prefault(const struct vm *vm, int fd, struct error *err);

/* Before the guest runs, in a machine that logs writes: empties the page cache of the snapshot's
 * memory, so that what is in it afterwards is what the guest has read. */
int working_set_begin(const struct vm *vm, int memory_fd, struct error *err);
/* After the guest has stopped. */
int working_set_save(const struct vm *vm, int fd, struct error *err);
