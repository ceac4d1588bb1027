#include "base/memory_use.h"

#include "base/io.h"

#define MEMINFO "/proc/meminfo"
#define V1_LIMIT "/sys/fs/cgroup/memory/memory.limit_in_bytes"
#define V1_STAT "/sys/fs/cgroup/memory/memory.stat"
#define V2_LIMIT "/sys/fs/cgroup/memory.max"
#define V2_STAT "/sys/fs/cgroup/memory.stat"

const char *const memory_available_files[] = {MEMINFO, V1_LIMIT, V1_STAT, V2_LIMIT, V2_STAT};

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

/* A container sees its own cgroup at the top. A host has no limit there. */
static uint64_t left_in_container(const char *limit_path, const char *stat_path,
                                  const char *private_key, const char *shared_key)
{
    uint64_t limit = read_counter_at(AT_FDCWD, limit_path, "");
    char stat[4096];

    if (limit == 0 || limit > INT64_MAX / 2) /* how versions 2 and 1 say that there is none */
        return UINT64_MAX;
    read_text_at(AT_FDCWD, stat_path, stat, sizeof(stat));
    uint64_t held = find_counter(stat, private_key) + find_counter(stat, shared_key);
    return held < limit ? limit - held : 1;
}

uint64_t memory_available(void)
{
    uint64_t v1 = left_in_container(V1_LIMIT, V1_STAT, "total_rss ", "total_shmem ");
    uint64_t v2 = left_in_container(V2_LIMIT, V2_STAT, "anon ", "shmem ");
    uint64_t host = KIB * read_counter_at(AT_FDCWD, MEMINFO, "MemAvailable:");

    return MIN(host, MIN(v1, v2));
}
