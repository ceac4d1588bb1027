/* Keeps a guest from writing more than the host has room for, where its disk is a DISK_IMAGE.
 *
 * Such a guest's kernel accepts a write long before it reaches the host's disk. So the keeper
 * watches the host's free space, and has the agent shrink the guest's to match. Guests may use half
 * of the reserve of base/reserve.h.
 */
#pragma once

#include "base/paths.h"
#include "keeper/relay_link.h"

/* All zero for a guest that needs none. */
struct disk_guard {
    const struct home *home;
    struct relay_link *link;
    int file_fd;
    uint64_t disk_bytes;
    uint64_t capacity_bytes; /* what the guest has been told, if that is less than its disk */
    uint64_t taken_bytes;    /* by its file, at that time */
    uint64_t next_ms;
};

void disk_guard_init(struct disk_guard *guard, const struct home *home, struct relay_link *link,
                     int file_fd, uint64_t disk_bytes, bool was_running);

/* Returns the time by which to come back. */
uint64_t disk_guard_advance(struct disk_guard *guard);
