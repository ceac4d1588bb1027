#include "tiers/vm_guest.h"

#include "base/io.h"
#include "tiers/vm_disk.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

/* In the folder that scripts/install-kernel makes. */
#define KERNEL "vmlinux"
#define MODULES "modules.cpio"
#define RELEASE "release"
#define INSTALL_HINT "scripts/install-kernel installs one"

#define TOOLS "cloche-initramfs.cpio"
#define INITRAMFS_MAX_BYTES (32 * MIB)

/* Limits within one step share a snapshot. */
#define MEMORY_STEP (64 * MIB)
/* For the kernel and the agent. The kernel's tables take a further share of all the RAM. */
#define KERNEL_BYTES (80 * MIB)
#define KERNEL_BYTES_PER_CPU (2 * MIB)
#define KERNEL_SHARE 32

/* For what the engine has written to the guest's disk, on its way to the host's. */
#define DISK_CACHE_BYTES (128 * MIB)

const char vm_guest_arguments[] =
    /* Only urgent messages, to a port that is polled and has no driver. */
    "loglevel=3 earlycon=uart8250,io,0x3f8 keep_bootcon 8250.nr_uarts=0 printk.time=0 "
    "printk.devkmsg=on "
    /* Any crash ends in a triple fault, which ends the engine. */
    "oops=panic panic=-1 reboot=t "
    /* The host may stop the guest for any time, which must not look like a broken clock. */
    "tsc=reliable no_timer_check nowatchdog "
    /* Work that only lengthens a boot. */
    "pci=off cryptomgr.notests rcupdate.rcu_expedited=1 lsm=landlock,yama "
    /* As on the other tiers, the limit is on memory that is used, not on addresses. */
    "sysctl.vm.overcommit_memory=1 "
    /* Or killing a process would not free its System V shared memory. */
    "sysctl.kernel.shm_rmid_forced=1 "
    /* The host gets back free blocks from 64 KiB on, where the default is 2 MiB. */
    "page_reporting.page_reporting_order=4 "
    /* Both would set aside tens of MiB, and a huge page takes a restored guest 512 faults. */
    "transparent_hugepage=never swiotlb=noforce";

int vm_guest_probe(struct runtime *runtime, struct error *err)
{
    const char *chosen = getenv("CLOCHE_KERNEL");
    char path[PATH_MAX], release[48];

#ifndef __x86_64__
    return err_set(err, -ENOTSUP, "it needs an x86-64 host");
#endif
    if (!(chosen && *chosen) && helper_path("guest-kernel", path, err) < 0)
        return err_set(err, -ENOENT, "there is no kernel for its guests; " INSTALL_HINT);
    const char *folder = chosen && *chosen ? chosen : path;

    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, folder);
    if (dir < 0 || !realpath(folder, runtime->kernel_dir) || faccessat(dir, KERNEL, R_OK, 0) < 0 ||
        faccessat(dir, MODULES, R_OK, 0) < 0 ||
        read_text_at(dir, RELEASE, release, sizeof(release)) < 0)
        return err_sys(err, "%s does not hold a kernel for guests (" INSTALL_HINT ")", folder);
    snprintf(runtime->version, sizeof(runtime->version), "Linux %.*s", (int)strcspn(release, "\n"),
             release);
    return 0;
}

int vm_guest_kernel_path(const struct runtime *runtime, char path[PATH_MAX], struct error *err)
{
    if (path_format(path, "%s/" KERNEL, runtime->kernel_dir) < 0)
        return err_sys(err, "find the guest's kernel");
    return 0;
}

static int initramfs_paths(const struct runtime *runtime, char paths[2][PATH_MAX],
                           struct error *err)
{
    if (path_format(paths[0], "%s/" MODULES, runtime->kernel_dir) < 0)
        return err_sys(err, "find the guest's modules");
    return helper_path(TOOLS, paths[1], err);
}

int vm_guest_fingerprint(const struct runtime *runtime, struct digest *digest, struct error *err)
{
    char kernel[PATH_MAX], archives[2][PATH_MAX];
    const char *const files[] = {runtime->program, kernel, archives[0], archives[1]};

    digest_add_str(digest, vm_guest_arguments);
    int r = vm_guest_kernel_path(runtime, kernel, err);
    if (r < 0)
        return r;
    r = initramfs_paths(runtime, archives, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        if (digest_add_identity(digest, files[i]) < 0)
            return err_sys(err, "examine %s", files[i]);
    }
    return 0;
}

/* The kernel unpacks one archive after another. */
int vm_guest_open_initramfs(const struct runtime *runtime, struct error *err)
{
    AUTO_BUFFER struct buffer whole = {0};
    char archives[2][PATH_MAX];

    int r = initramfs_paths(runtime, archives, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(archives); i++) {
        AUTO_CLOSE int archive = open(archives[i], O_RDONLY | O_CLOEXEC);
        if (archive < 0 || read_all(archive, &whole, INITRAMFS_MAX_BYTES) < 0)
            return err_sys(err, "read %s", archives[i]);
    }
    AUTO_CLOSE int fd = memfd_create("initramfs", MFD_CLOEXEC);
    if (fd < 0 || write_all(fd, whole.data, whole.len) < 0)
        return err_sys(err, "assemble the initramfs");
    return take_fd(&fd);
}

struct shape vm_guest_shape(struct cgroup_limits limits)
{
    struct shape shape = {.cpus = howmany(limits.cpu_milli, 1000)};
    struct sysinfo host = {0};

    /* RAM that the host does not have would never be used, and would still need its tables. */
    sysinfo(&host);
    uint64_t usable = MIN(limits.memory_bytes, (uint64_t)host.totalram * host.mem_unit);
    shape.workload_bytes = roundup(usable, MEMORY_STEP);
    shape.ram_bytes = shape.workload_bytes + shape.workload_bytes / KERNEL_SHARE + KERNEL_BYTES +
                      shape.cpus * KERNEL_BYTES_PER_CPU;
    return shape;
}

/* The guest enforces the workload's own limits. These bind a guest or an engine that is
 * taken over. */
struct cgroup_limits vm_guest_host_limits(struct cgroup_limits limits, uint64_t engine_bytes,
                                          uint64_t engine_threads)
{
    const uint64_t page_table_share = 128; /* the host's tables for the RAM, and KVM's */
    struct shape shape = vm_guest_shape(limits);

    limits.memory_bytes =
        shape.ram_bytes + shape.ram_bytes / page_table_share + engine_bytes + DISK_CACHE_BYTES;
    limits.pids = shape.cpus + engine_threads;
    return limits;
}

static int open_in(const char *folder, const char *name, int flags, struct error *err)
{
    char path[PATH_MAX];

    int fd = path_format(path, "%s/%s", folder, name) < 0
                 ? -1
                 : open(path, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? err_sys(err, "open the snapshot's %s", name) : fd;
}

int vm_guest_open_state(const struct launch *launch, const char *name, struct error *err)
{
    return open_in(launch->state_dir, name, O_RDONLY, err);
}

int vm_guest_create_state(const struct save *save, const char *name, struct error *err)
{
    return open_in(save->folder, name, O_WRONLY | O_CREAT | O_EXCL, err);
}

int vm_guest_measure_memory(struct launch *launch, struct error *err)
{
    struct stat file;

    AUTO_CLOSE int fd = vm_guest_open_state(launch, VM_SNAPSHOT_MEMORY, err);
    if (fd < 0)
        return fd;
    if (fstat(fd, &file) < 0)
        return err_sys(err, "measure the snapshot's memory");
    launch->mapped_bytes = (uint64_t)file.st_blocks * S_BLKSIZE;
    return 0;
}

int vm_guest_open_line(int *ret_fd, int socket_type, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};

    if (socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    *ret_fd = take_fd(&ends[0]);
    return take_fd(&ends[1]);
}
