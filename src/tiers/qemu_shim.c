/* Preloaded into a QEMU that restores a snapshot.
 *
 * QEMU before 8.2 opens a memory file for writing even to map it privately. We give it the snapshot
 * read-only, or one that had been taken over could change every later clone. This lets its open()
 * succeed anyway. It protects nothing itself: without it QEMU just fails to start.
 */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>

int __open64_2(const char *path, int flags);

int __open64_2(const char *path, int flags)
{
    return open64(path, flags & ~O_CREAT);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int open64(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    int fd = openat(AT_FDCWD, path, flags, mode);
    if (fd < 0 && strcmp(path, "/snapshot/memory") == 0)
        return openat(AT_FDCWD, path, flags & ~O_ACCMODE, mode);
    return fd;
}
