#include "keeper/usage_meter.h"

#include "base/clock.h"
#include "base/memory_use.h"

#include <sys/stat.h>
#include <sys/statfs.h>

#define SHORTEST_SPAN_US 500000 /* CPU time may be counted in ticks of 10 ms */

void usage_meter_start(struct usage_meter *meter, const struct machine *machine)
{
    *meter = (struct usage_meter){cgroup_cpu_us(&machine->cgroup), .at_us = clock_us()};
}

static uint64_t cpu_milli(struct usage_meter *meter, const struct machine *machine)
{
    const struct usage_meter before = *meter;

    if (clock_us() - before.at_us < SHORTEST_SPAN_US)
        return before.cpu_milli;
    usage_meter_start(meter, machine);
    uint64_t spent_us = meter->cpu_us - MIN(meter->cpu_us, before.cpu_us);
    meter->cpu_milli = MIN(1000 * spent_us / (meter->at_us - before.at_us), machine->cpu_milli);
    return meter->cpu_milli;
}

/* Where the host has mounted it, this also counts what has not been written back yet. */
static uint64_t disk_bytes(const struct machine *machine)
{
    const struct disk *disk = &machine->launch.disk;
    const struct disk_guard *guard = &machine->disk_guard;
    struct statfs mounted;
    struct stat file;

    bool has_ballast = guard->capacity_bytes < guard->disk_bytes;
    if (disk->mount_fd >= 0 && !has_ballast && fstatfs(disk->mount_fd, &mounted) == 0)
        return (mounted.f_blocks - mounted.f_bfree) * (uint64_t)mounted.f_bsize;
    return fstat(disk->fd, &file) == 0 ? (uint64_t)file.st_blocks * S_BLKSIZE : 0;
}

struct usage_reading usage_meter_read(struct usage_meter *meter, const struct machine *machine)
{
    struct memory_use memory = memory_use_read(machine->cgroup.fds[CGROUP_MEMORY]);

    return (struct usage_reading){
        .cpu_milli = cpu_milli(meter, machine),
        /* See keeper/memory_guard.c for why a runtime's own memory is not in the shared part. */
        .memory_bytes = machine->tier->runtime_bytes ? memory.shared_bytes : memory.held_bytes,
        .cache_bytes = memory.cache_bytes,
        .disk_bytes = disk_bytes(machine),
    };
}
