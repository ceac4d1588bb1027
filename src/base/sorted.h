/* Searching a sorted array for a place, where bsearch() finds only some equal item. */
#pragma once

#include <stddef.h>

/* Returns how many items come before `key`. Its parameters are those of bsearch(). */
static inline size_t sorted_place(const void *key, const void *items, size_t count, size_t size,
                                  int (*compare)(const void *key, const void *item))
{
    size_t low = 0;

    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare(key, (const char *)items + middle * size) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
