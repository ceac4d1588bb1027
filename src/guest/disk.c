#include "guest/disk.h"

#include "base/io.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>

/* Holds the blocks that the host has no room for. They are never written, so it needs none. */
#define BALLAST "ballast"

int disk_boot(struct guest *guest, const struct guest_limits *limits, bool in_memory,
              struct error *err)
{
    char options[128];

    snprintf(options, sizeof(options), "size=%" PRIu64 ",nr_inodes=%" PRIu64, limits->disk_bytes,
             limits->inodes);
    if (in_memory && mount("tmpfs", GUEST_DISK, "tmpfs", MS_NOSUID | MS_NODEV, options) < 0)
        return err_sys(err, "mount a tmpfs for the files");
    guest->scratch_fd = open_dir_at(AT_FDCWD, GUEST_DISK);
    if (guest->scratch_fd < 0 || fchmod(guest->scratch_fd, 0700) < 0)
        return err_sys(err, "open the disk");
    return 0;
}

struct tally {
    uint64_t ballast, used, available;
};

static int take_tally(const struct guest *guest, struct tally *tally)
{
    struct stat ballast = {0};
    struct statfs disk;

    if (fstatfs(guest->scratch_fd, &disk) < 0)
        return -1;
    fstatat(guest->scratch_fd, BALLAST, &ballast, AT_SYMLINK_NOFOLLOW);
    uint64_t taken = (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize;
    tally->ballast = (uint64_t)ballast.st_size;
    tally->used = taken - MIN(taken, tally->ballast);
    tally->available = disk.f_bavail * (uint64_t)disk.f_bsize;
    return 0;
}

int disk_used(const struct guest *guest, uint64_t *ret_bytes)
{
    struct tally tally = {0};

    int r = take_tally(guest, &tally);
    *ret_bytes = tally.used;
    return r;
}

void disk_set_capacity(const struct guest *guest, uint64_t bytes)
{
    AUTO_CLOSE int fd =
        openat(guest->scratch_fd, BALLAST, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct tally tally;

    if (fd < 0 || take_tally(guest, &tally) < 0)
        return;
    uint64_t allowed = bytes - MIN(bytes, tally.used), unclaimed = tally.available + tally.ballast;
    off_t wanted = (off_t)(unclaimed - MIN(unclaimed, allowed));
    /* Growing may end in ENOSPC, when there is nothing more to take. */
    int r = wanted > (off_t)tally.ballast ? fallocate(fd, 0, 0, wanted) : ftruncate(fd, wanted);
    /* What the workload has written already goes out now, while the host still has room for it. */
    if (bytes == 0 && (r == 0 || errno == ENOSPC))
        syncfs(fd);
}

uint32_t disk_reached(const struct guest *guest)
{
    struct statfs disk;

    if (fstatfs(guest->scratch_fd, &disk) < 0)
        return 0;
    /* ext4 refuses a write unless it has room for the whole folio, which may be 2 MiB. */
    uint64_t slack = MIN(disk.f_blocks / 2, 2 * MIB / (uint64_t)disk.f_bsize);
    bool is_full = disk.f_bavail <= (disk.f_type == TMPFS_MAGIC ? 0 : slack);
    return (is_full ? REACHED_DISK : 0) | (disk.f_files > 0 && !disk.f_ffree ? REACHED_INODES : 0);
}
