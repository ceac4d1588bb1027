/* The sandbox's disk: one file system, which the tier has mounted at GUEST_DISK. */
#pragma once

#include "guest/guest.h"

/* Sets `scratch_fd`. Where the tier has no disk, a tmpfs stands in for it. */
int disk_boot(struct guest *guest, const struct guest_limits *limits, bool in_memory,
              struct error *err);

/* Makes writes fail with ENOSPC once the files total `bytes`. Only for a disk that is a sparse file
 * of the host's: a write that the host had no room for would fail too late for anyone to hear. */
void disk_set_capacity(const struct guest *guest, uint64_t bytes);

/* The bytes that the sandbox's files take. Returns -1 and sets errno on failure. */
int disk_used(const struct guest *guest, uint64_t *ret_bytes);

/* REACHED_DISK and REACHED_INODES, if they are exhausted. */
uint32_t disk_reached(const struct guest *guest);
