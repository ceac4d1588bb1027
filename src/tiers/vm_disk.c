#include "tiers/vm_disk.h"

#include "base/io.h"
#include "jail/seccomp.h"
#include "tiers/host_program.h"

#include <linux/capability.h>
#include <sys/file.h>

#define DISK "disk-v1.erofs"
#define PARTIAL DISK ".partial"
#define BUILD_TIMEOUT_MS (30 * 60 * 1000)

/* In a jail, because an image is hostile, and because its files have their true owners there. */
static int fill_disk(const struct launch *launch, const char *partial, struct error *err)
{
    struct mount_list list = {0};
    char program[PATH_MAX];
    int status;

    int r = host_program_find("mkfs.erofs", "erofs-utils", program, err);
    if (r < 0)
        return r;
    host_program_mount(&list);
    mount_list_add(&list, JAIL_SCRATCH, "tmp", NULL);
    mount_list_add(&list, JAIL_BIND, "image", launch->rootfs);
    mount_list_add(&list, JAIL_BIND_WRITE, "disk", partial);

    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .cgroup = launch->cgroup,
        /* Only extended inodes keep a file's time, by which Python judges its bytecode. */
        .argv = (const char *const[]){program, "-x-1", "-Eforce-inode-extended", "/disk", "/image",
                                      NULL},
        .capabilities = UINT64_C(1) << CAP_DAC_READ_SEARCH,
        .seccomp = &seccomp_container,
    };
    r = jail_complete(&spec, BUILD_TIMEOUT_MS, &status, err);
    return r < 0 ? err_wrap(err, -EIO, "mkfs.erofs") : 0;
}

static int write_disk(const struct launch *launch, const char *partial, const char *path,
                      struct error *err)
{
    AUTO_CLOSE int fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || fchown(fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "create %s", partial);
    int r = fill_disk(launch, partial, err);
    if (r < 0)
        return r;
    if (fchown(fd, geteuid(), getegid()) < 0 || fchmod(fd, 0444) < 0 || fsync(fd) < 0 ||
        rename(partial, path) < 0)
        return err_sys(err, "store %s", path);
    return 0;
}

static int make_disk(const struct launch *launch, const char *path, struct error *err)
{
    char partial[PATH_MAX];

    /* The lock is on the files themselves: the image's folder already has its users' locks. */
    AUTO_CLOSE int lock = open_dir_at(AT_FDCWD, launch->rootfs);
    if (lock < 0 || flock(lock, LOCK_EX) < 0 ||
        path_format(partial, "%s/" PARTIAL, launch->image_dir) < 0)
        return err_sys(err, "lock the image");
    if (access(path, F_OK) == 0)
        return 0;

    unlink(partial);
    int r = write_disk(launch, partial, path, err);
    unlink(partial);
    return r;
}

int vm_disk_link(const struct launch *launch, const char *folder, struct error *err)
{
    char disk[PATH_MAX], own[PATH_MAX];

    if (path_format(disk, "%s/" DISK, launch->image_dir) < 0 ||
        path_format(own, "%s/" VM_SNAPSHOT_DISK, folder) < 0 || link(disk, own) < 0)
        return err_sys(err, "link the image's disk");
    return 0;
}

int vm_disk_prepare(const struct launch *launch, char path[PATH_MAX], struct error *err)
{
    if (path_format(path, "%s/" DISK, launch->image_dir) < 0)
        return err_sys(err, "find the image's disk");
    int r = access(path, F_OK) == 0 ? 0 : make_disk(launch, path, err);
    if (r < 0)
        return err_wrap(err, r, "make a disk of the image");
    return launch->state_dir ? vm_disk_link(launch, launch->state_dir, err) : 0;
}
