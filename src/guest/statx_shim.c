/* Preloaded into tasks on a gVisor that refuses AT_NO_AUTOMOUNT. It has no automounts, so dropping
 * the flag changes nothing else. Linked without a C library, to load under whichever the image has.
 */
#include <linux/fcntl.h>
#include <sys/syscall.h>

long syscall(long number, ...);
int statx(int dir_fd, const char *path, int flags, unsigned mask, void *info);
int fstatat(int dir_fd, const char *path, void *info, int flags);

int statx(int dir_fd, const char *path, int flags, unsigned mask, void *info)
{
    return (int)syscall(SYS_statx, dir_fd, path, flags & ~AT_NO_AUTOMOUNT, mask, info);
}

int fstatat(int dir_fd, const char *path, void *info, int flags)
{
    return (int)syscall(SYS_newfstatat, dir_fd, path, info, flags & ~AT_NO_AUTOMOUNT);
}
