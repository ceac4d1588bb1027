#include "jail/loop.h"

#include "base/io.h"
#include "jail/mounts.h"
#include "jail/rootless.h"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#define CONTROL "/dev/loop-control"
#define BLOCK_BYTES 4096
#define ATTEMPTS 1000 /* another process may take a free device first */
/* ext4's, which the kernel's headers have had only since 6.4. */
#define SHUT_DOWN _IOR('X', 125, uint32_t)
#define WITHOUT_FLUSHING 2

bool loop_is_available(void)
{
    AUTO_CLOSE int control = rootless_is_active() ? -1 : open(CONTROL, O_RDWR | O_CLOEXEC);

    /* A shortage is no reason to go without a disk. The mount will report it. */
    return control >= 0 || (!rootless_is_active() && is_shortage(errno));
}

static int attach_device(int file_fd, char path[PATH_MAX], struct error *err)
{
    /* Direct, so that the host does not cache each block a second time. */
    const struct loop_config config = {
        .fd = (uint32_t)file_fd,
        .block_size = BLOCK_BYTES,
        .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
    };
    AUTO_CLOSE int control = open(CONTROL, O_RDWR | O_CLOEXEC);

    for (int attempt = 0; control >= 0 && attempt < ATTEMPTS; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;
        path_format(path, "/dev/loop%d", number);
        AUTO_CLOSE int device = open(path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return take_fd(&device);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return err_sys(err, "attach the disk to a loop device");
}

int loop_mount(int file_fd, struct error *err)
{
    char path[PATH_MAX];

    AUTO_CLOSE int device = attach_device(file_fd, path, err);
    if (device < 0)
        return device;
    /* It need not survive a crash of the host, and must take space only as it is used. */
    const char *const options[] = {
        "source",
        path,
        "nobarrier",
        "",
        "discard",
        "",
        "noauto_da_alloc", /* or a file that replaces another is written out at once */
        "",
        "noinit_itable",
        "",
        "no_prefetch_block_bitmaps",
        "",
        NULL,
    };
    int fd = mount_new("ext4", MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID, options);
    return fd < 0 ? err_sys(err, "mount the disk") : fd;
}

void loop_abandon(int mount_fd)
{
    AUTO_CLOSE int root = openat(mount_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    ioctl(root, SHUT_DOWN, &(uint32_t){WITHOUT_FLUSHING});
}
