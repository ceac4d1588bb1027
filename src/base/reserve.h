/* The part of the state folder's disk that is kept free, so that what is running can go on and
 * can be removed: a twentieth of it, from 16 MiB to 1 GiB. */
#pragma once

#include "base/paths.h"

struct disk_space {
    uint64_t free_bytes;
    uint64_t reserve_bytes;
};

/* Returns -1 and sets errno on failure. */
int reserve_measure(const struct home *home, struct disk_space *ret_space);

/* Fails with -ENOSPC, and names the fix, unless `needed_bytes` more would leave the reserve whole.
 */
int reserve_check(const struct home *home, uint64_t needed_bytes, struct error *err);
