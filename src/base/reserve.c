#include "base/reserve.h"

#include "base/units.h"

#include <sys/statvfs.h>

#define RESERVE_SHARE 20
#define LEAST_RESERVE (16 * MIB)
#define MOST_RESERVE GIB

int reserve_measure(const struct home *home, struct disk_space *ret_space)
{
    struct statvfs disk;

    if (fstatvfs(home->fd, &disk) < 0)
        return -1;
    uint64_t share = (uint64_t)disk.f_blocks * disk.f_frsize / RESERVE_SHARE;
    /* A file system that has no size, such as a tmpfs without one, reports no blocks at all. */
    ret_space->free_bytes = disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : INT64_MAX;
    ret_space->reserve_bytes = MIN(MAX(share, LEAST_RESERVE), MOST_RESERVE);
    return 0;
}

static struct quantity in_mebibytes(uint64_t bytes)
{
    return format_size(bytes / MIB * MIB);
}

int reserve_check(const struct home *home, uint64_t needed_bytes, struct error *err)
{
    struct disk_space space;

    if (reserve_measure(home, &space) < 0)
        return err_sys(err, "measure the disk of %s", home->path);
    if (space.free_bytes >= space.reserve_bytes &&
        space.free_bytes - space.reserve_bytes >= needed_bytes)
        return 0;
    return err_set(err, -ENOSPC,
                   "no space left on the host: the disk of %s has %s free, and this needs %s with "
                   "the reserve; %s",
                   home->path, in_mebibytes(space.free_bytes).text,
                   in_mebibytes(space.reserve_bytes + MIN(needed_bytes, INT64_MAX)).text,
                   home->is_temporary ? "set TMPDIR to a folder on a larger disk"
                                      : "remove sandboxes or snapshots, or run 'cloche gc'");
}
