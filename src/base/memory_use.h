/* What a memory cgroup holds, on either version, and what the host has left. */
#pragma once

#include "base/util.h"

struct memory_use {
    uint64_t held_bytes;   /* all that the kernel cannot take back without killing */
    uint64_t shared_bytes; /* the part of that which is in tmpfs or shared mappings */
    uint64_t cache_bytes;  /* files that are also on a disk */
    uint64_t major_faults; /* so far */
};

struct memory_use memory_use_read(int cgroup_fd);

/* On the host, or beneath the limit of a container that Cloche is in if that leaves less. Returns
 * 0, and sets errno, if the host does not say. */
uint64_t memory_available(void);
/* What that reads, where they exist. */
extern const char *const memory_available_files[5];
