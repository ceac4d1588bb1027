#include "keeper/heap_file.h"

#include "base/io.h"
#include "base/reserve.h"
#include "base/sparse.h"
#include "template/checksum.h"

#include <sys/stat.h>

/* It is root's, so no jail can write to it. Exclusively, since a jail may have left a link. */
static int create_file(int dir_fd)
{
    AUTO_CLOSE int fd = openat(dir_fd, HEAP_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

    return fd < 0 || fchmod(fd, 0444) < 0 ? -1 : take_fd(&fd);
}

int heap_file_open(struct launch *launch, bool creates, struct error *err)
{
    struct stat info;

    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, launch->state_dir);
    if (dir < 0)
        return err_sys(err, "open %s", launch->state_dir);
    launch->heap_fd =
        creates ? create_file(dir) : open_beneath(dir, HEAP_FILE, O_RDONLY | O_NONBLOCK);
    if (launch->heap_fd < 0 && errno == ENOENT) /* an earlier release saved it */
        return 0;
    if (launch->heap_fd < 0 || fstat(launch->heap_fd, &info) < 0)
        return err_sys(err, "open %s/" HEAP_FILE, launch->state_dir);
    return S_ISREG(info.st_mode) ? 0 : err_set(err, -EINVAL, HEAP_FILE " is not a regular file");
}

/* A file that has lost its last name, with its snapshot, cannot get another. */
int heap_file_save(const struct launch *launch, const char *folder, struct error *err)
{
    const int heap_fd = launch->heap_fd;
    char path[PATH_MAX];
    struct stat info;

    if (heap_fd < 0)
        return 0;
    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, folder);
    if (dir < 0 || fstat(heap_fd, &info) < 0)
        return err_sys(err, "open %s", folder);
    path_format(path, "/proc/self/fd/%d", heap_fd);
    if (linkat(AT_FDCWD, path, dir, HEAP_FILE, AT_SYMLINK_FOLLOW) == 0)
        return 0;

    int r = reserve_check(launch->home, (uint64_t)info.st_size, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int copy = create_file(dir);
    return copy < 0 || sparse_copy(heap_fd, copy) < 0 ? err_sys(err, "copy " HEAP_FILE) : 0;
}
