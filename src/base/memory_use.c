#include "base/memory_use.h"

#include "base/io.h"

struct memory_use memory_use_read(int cgroup_fd)
{
    char stat[4096];

    read_text_at(cgroup_fd, "memory.stat", stat, sizeof(stat));
    bool is_v2 = str_starts(stat, "anon ");
    /* The kernel's own part has the dentries and inodes of cached files, which it can drop. Only
     * version 2 tells them from the rest. */
    uint64_t kernel = is_v2 ? find_counter(stat, "kernel_stack ") +
                                  find_counter(stat, "pagetables ") +
                                  find_counter(stat, "slab_unreclaimable ")
                            : 0;
    uint64_t shared = find_counter(stat, "shmem ");

    return (struct memory_use){
        .held_bytes = find_counter(stat, is_v2 ? "anon " : "rss ") + shared + kernel,
        .shared_bytes = shared,
        .cache_bytes = find_counter(stat, "active_file ") + find_counter(stat, "inactive_file "),
        .major_faults = find_counter(stat, "pgmajfault "),
    };
}

uint64_t memory_available(void)
{
    return KIB * read_counter_at(AT_FDCWD, "/proc/meminfo", "MemAvailable:");
}
