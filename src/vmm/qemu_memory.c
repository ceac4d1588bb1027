/* Preloaded into a QEMU that restores a guest, to treat its RAM as cloche-vmm does.
 *
 * QEMU leaves RAM out of a saved state only if it shares that RAM with a file, and its balloon
 * frees such RAM by punching holes in the file. But every clone uses the same file, so we give it
 * to QEMU read-only. QEMU is told to share the file, and here:
 *
 *     open        for writing becomes one for reading
 *     mmap        maps the file's extents copy-on-write
 *     fallocate   frees this guest's own pages
 *     a thread    writes the RAM to a new file when the host asks, since QEMU will not
 *
 * This protects nothing itself: without it QEMU just fails to start.
 */
#undef _FORTIFY_SOURCE
#include "base/packet.h"
#include "vmm/answer.h"
#include "vmm/memory_file.h"
#include "wire/monitor.h"
#include "wire/qemu_shim.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* Both are set before the guest runs. */
static int memory_fd = -1;
static struct memory memory;

static bool is_memory(int fd)
{
    return fd >= 0 && fd == memory_fd;
}

static _Noreturn void die(const struct error *err)
{
    dprintf(STDERR_FILENO, "cloche-qemu-shim: %s\n", err->text);
    _exit(EXIT_FAILURE);
}

/* The host has had QEMU stop the guest. */
static int save(const struct packet *request, struct error *err)
{
    AUTO(extents_done) struct extents extents = {0};

    if (request->type != MONITOR_SAVE_MEMORY || request->fd_count != 1)
        return err_set(err, -EPROTO, "request %u is not valid", request->type);
    return memory_file_save(&memory, request->fds[0], &extents, err);
}

static void *serve_line(void *unused)
{
    for (;;) {
        AUTO_PACKET struct packet request = {0};
        struct error err;

        if (packet_receive(QEMU_LINE_FD, &request) < 0)
            return unused;
        int outcome = save(&request, &err);
        if (answer_host(QEMU_LINE_FD, &request, outcome, &err) < 0)
            return unused;
    }
}

static int start_thread(struct error *err)
{
    sigset_t all, before;
    pthread_t thread;

    /* All signals are meant for QEMU's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread, NULL, serve_line, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = code;
    return code ? err_sys(err, "start a thread") : 0;
}

static int map_memory(struct error *err)
{
    AUTO(extents_done) struct extents extents = {0};

    int r = memory_clear(&memory, 0, memory.size, err);
    if (r < 0)
        return r;
    r = memory_file_find_extents(&memory, memory_fd, &extents, err);
    if (r < 0)
        return r;
    r = memory_file_map(&memory, memory_fd, &extents, err);
    if (r < 0)
        return r;
    return start_thread(err);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
QEMU_SHIM_EXPORT int open64(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    int fd = openat(AT_FDCWD, path, flags, mode);
    if (fd >= 0 || !str_equal(path, QEMU_MEMORY_PATH))
        return fd;
    memory_fd = openat(AT_FDCWD, path, flags & ~O_ACCMODE, mode);
    return memory_fd;
}

int __open64_2(const char *path, int flags);

QEMU_SHIM_EXPORT int __open64_2(const char *path, int flags)
{
    return open64(path, flags & ~O_CREAT);
}

/* QEMU has reserved the addresses already. */
QEMU_SHIM_EXPORT void *mmap64(void *address, size_t len, int protection, int flags, int fd,
                              off64_t offset)
{
    struct error err;

    if (!is_memory(fd) || !(flags & MAP_SHARED) || !(flags & MAP_FIXED))
        // NOLINTNEXTLINE(performance-no-int-to-ptr): that is what the call returns
        return (void *)syscall(SYS_mmap, address, len, protection, flags, fd, offset);
    memory = (struct memory){address, len};
    if (map_memory(&err) < 0)
        die(&err);
    return address;
}

QEMU_SHIM_EXPORT int fallocate64(int fd, int mode, off64_t offset, off64_t len)
{
    struct error err;

    if (!is_memory(fd) || !(mode & FALLOC_FL_PUNCH_HOLE))
        return (int)syscall(SYS_fallocate, fd, mode, offset, len);
    if (memory_release(&memory, (uint64_t)offset, (uint64_t)len, &err) < 0)
        die(&err);
    return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
