/* Preloaded into a QEMU whose image has several layers, to join them into one disk.
 *
 * QEMU could do that itself only with a format that forbids snapshots, and a microvm has too few
 * slots for a disk for each. QEMU opens the lowest layer's file, and here that file is made to look
 * like the whole disk. Like the rest of the shim, this protects nothing.
 */
#undef _FORTIFY_SOURCE
#include "wire/qemu_shim.h"
#include "wire/vm_layers.h"

#include <sys/stat.h>
#include <sys/syscall.h>

static size_t count;
static struct stat lowest;

__attribute__((constructor)) static void find_layers(void)
{
    if (fstat(QEMU_LAYERS_FD, &lowest) == 0)
        count = strtoul(getenv(QEMU_LAYERS_VARIABLE) ?: "", NULL, 10);
}

static bool is_disk(int fd)
{
    struct stat info;

    return count > 1 && fd != QEMU_LAYERS_FD && fstat(fd, &info) == 0 &&
           info.st_ino == lowest.st_ino && info.st_dev == lowest.st_dev;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
QEMU_SHIM_EXPORT ssize_t preadv64(int fd, const struct iovec *parts, int part_count, off64_t offset)
{
    if (is_disk(fd))
        return vm_layers_read(QEMU_LAYERS_FD, count, parts, part_count, (uint64_t)offset);
    return syscall(SYS_preadv, fd, parts, part_count, offset, 0);
}

QEMU_SHIM_EXPORT ssize_t pread64(int fd, void *data, size_t len, off64_t offset)
{
    if (is_disk(fd))
        return preadv64(fd, &(struct iovec){data, len}, 1, offset);
    return syscall(SYS_pread64, fd, data, len, offset);
}

QEMU_SHIM_EXPORT off64_t lseek64(int fd, off64_t offset, int whence)
{
    if (whence == SEEK_END && is_disk(fd))
        return (off64_t)(count * VM_LAYER_SPAN) + offset;
    return syscall(SYS_lseek, fd, offset, whence);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
