/* The microvm tier's kvm engine: the agent runs on a Linux of its own, on cloche-vmm, in a jail.
 *
 * The monitor has no file system. We open all that it needs, and pass the descriptors.
 */
#include "base/io.h"
#include "base/packet.h"
#include "tiers/disk_image.h"
#include "tiers/engine.h"
#include "tiers/kvm_host.h"
#include "tiers/vm_disk.h"
#include "tiers/vm_guest.h"
#include "tiers/vm_save.h"

#include <inttypes.h>
#include <sys/socket.h>

#define WORKING_SET "working-set"

/* The descriptors of enum monitor_fd, from MONITOR_KVM_FD on. */
struct handover {
    int fds[JAIL_MAX_MORE_FDS];
    size_t count;
};

static void handover_done(struct handover *handover)
{
    close_fds(handover->fds, handover->count);
}

/* Takes a descriptor or a failure, and returns 0 or the failure. */
static int hand_over(struct handover *handover, int fd)
{
    if (fd >= 0)
        handover->fds[handover->count++] = fd;
    return MIN(fd, 0);
}

static int open_to_read(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? err_sys(err, "open %s", path) : fd;
}

static int begin_handover(struct handover *handover, struct launch *launch, struct error *err)
{
    int r = hand_over(handover, kvm_host_open(err));
    if (r < 0)
        return r;
    r = hand_over(handover, vm_guest_open_line(&launch->runtime_fd, SOCK_SEQPACKET, err));
    if (r < 0)
        return r;
    /* A guest that was saved without a disk never looks for one. */
    int disk = launch->disk.fd >= 0 ? fcntl(launch->disk.fd, F_DUPFD_CLOEXEC, 0)
                                    : open("/dev/null", O_RDONLY | O_CLOEXEC);
    return hand_over(handover, disk < 0 ? err_sys(err, "open the disk") : disk);
}

static int end_handover(struct handover *handover, const struct launch *launch, struct error *err)
{
    _Static_assert(MONITOR_DISK_FD - MONITOR_KVM_FD + STACK_MAX <= JAIL_MAX_MORE_FDS, "they fit");
    int r = 0;

    if (handover->count == MONITOR_WORKING_SET_FD - MONITOR_KVM_FD)
        r = hand_over(handover, open_to_read("/dev/null", err));
    for (size_t i = 0; r == 0 && i < launch->layer_fd_count; i++) {
        int fd = fcntl(launch->layer_fds[i], F_DUPFD_CLOEXEC, 0);
        r = hand_over(handover, fd < 0 ? err_sys(err, "open the image's disk") : fd);
    }
    return r;
}

static int start(struct jail *jail, const struct launch *launch, const char *const *argv,
                 struct handover *handover, struct error *err)
{
    struct jail_mount mounts[2];
    struct jail_spec spec = kvm_host_jail(launch->runtime->program, mounts);

    int r = end_handover(handover, launch, err);
    if (r < 0)
        return r;
    spec.cgroup = launch->cgroup;
    spec.argv = argv;
    spec.channel_fd = launch->channel_fd;
    spec.log_fd = launch->log_fd;
    spec.more_fds = handover->fds;
    spec.more_fd_count = handover->count;
    return jail_start(jail, &spec, err);
}

static int boot(struct jail *jail, struct launch *launch, struct error *err)
{
    AUTO(handover_done) struct handover handover = {0};
    char kernel[PATH_MAX], mib[24], cpus[24];

    int r = vm_disk_prepare(launch, err);
    if (r < 0)
        return r;
    r = vm_guest_kernel_path(launch->runtime, kernel, err);
    if (r < 0)
        return r;
    r = disk_image_create(launch, err);
    if (r < 0)
        return r;
    r = begin_handover(&handover, launch, err);
    if (r < 0)
        return r;
    r = hand_over(&handover, open_to_read(kernel, err));
    if (r < 0)
        return r;
    r = hand_over(&handover, vm_guest_open_initramfs(launch->runtime, err));
    if (r < 0)
        return r;

    snprintf(mib, sizeof(mib), "%" PRIu64, launch->shape.ram_bytes / MIB);
    snprintf(cpus, sizeof(cpus), "%" PRIu64, launch->shape.cpus);
    const char *const argv[] = {("/" KVM_MONITOR), "boot", mib, cpus, vm_guest_arguments, NULL};
    return start(jail, launch, argv, &handover, err);
}

static int load(struct jail *jail, struct launch *launch, const char *mode, struct error *err)
{
    const char *const files[] = {VM_SNAPSHOT_STATE, VM_SNAPSHOT_MEMORY,
                                 str_equal(mode, "restore") ? WORKING_SET : NULL, NULL};
    const char *const argv[] = {("/" KVM_MONITOR), mode, NULL};
    AUTO(handover_done) struct handover handover = {0};

    int r = vm_disk_load(launch, err);
    if (r < 0)
        return r;
    r = launch->is_first_release ? 0 : disk_image_load(launch, err);
    if (r < 0)
        return r;
    r = vm_guest_measure_memory(launch, err);
    if (r < 0)
        return r;
    r = begin_handover(&handover, launch, err);
    if (r < 0)
        return r;
    for (const char *const *name = files; *name; name++) {
        r = hand_over(&handover, vm_guest_open_state(launch, *name, err));
        if (r < 0)
            return r;
    }
    return start(jail, launch, argv, &handover, err);
}

static int restore(struct jail *jail, struct launch *launch, struct error *err)
{
    return load(jail, launch, "restore", err);
}

static int record(struct jail *jail, struct launch *launch, struct error *err)
{
    return load(jail, launch, "record", err);
}

static int resume(struct jail *jail, struct launch *launch, struct error *err)
{
    return load(jail, launch, "resume", err);
}

/* Leaves the guest stopped. */
static int snapshot(const struct jail *jail, const struct launch *launch, const struct save *save,
                    struct error *err)
{
    static const char *const files[] = {VM_SNAPSHOT_STATE, VM_SNAPSHOT_MEMORY, NULL};

    (void)jail;
    int r = vm_save_files(launch->runtime_fd, save, MONITOR_SAVE_SNAPSHOT, files, err);
    if (r < 0)
        return r;
    return disk_image_save(launch, save->folder, err);
}

static int save_session(const struct jail *jail, const struct launch *launch,
                        const struct save *save, struct error *err)
{
    int r = vm_disk_link(launch, save->folder, err);
    if (r < 0)
        return r;
    r = snapshot(jail, launch, save, err);
    packet_send(launch->runtime_fd, MONITOR_CONTINUE, NULL, NULL, 0);
    return r;
}

/* Not its holes, which would fill the cache with zeros. */
static void read_into_cache(int fd)
{
    for (off_t start, end = 0; (start = lseek(fd, end, SEEK_DATA)) >= 0;) {
        end = lseek(fd, start, SEEK_HOLE);
        /* In pieces, because the kernel cuts a request down to the disk's read-ahead. */
        for (; start < end; start += (off_t)(128 * KIB))
            readahead(fd, start, MIN((size_t)(end - start), 128 * KIB));
    }
}

static int save_recording(const struct jail *jail, const struct launch *launch,
                          const struct save *save, struct error *err)
{
    static const char *const files[] = {WORKING_SET, NULL};

    (void)jail;
    int r = vm_save_files(launch->runtime_fd, save, MONITOR_SAVE_WORKING_SET, files, err);
    if (r < 0)
        return r;

    /* Recording took the memory out of the page cache. */
    AUTO_CLOSE int memory = vm_guest_open_state(launch, VM_SNAPSHOT_MEMORY, err);
    if (memory < 0)
        return memory;
    read_into_cache(memory);
    return 0;
}

static int probe(const struct home *home, struct runtime *runtime, struct error *err)
{
    int r = vm_guest_probe(runtime, err);
    if (r < 0)
        return r;
    r = kvm_host_check(home, err);
    if (r < 0)
        return r;
    return helper_path(KVM_MONITOR, runtime->program, err);
}

static struct cgroup_limits host_limits(struct cgroup_limits limits, const struct launch *launch)
{
    (void)launch;
    /* The main thread and KVM's own workers; and room for the disk's pages to pass through. */
    return vm_guest_host_limits(limits, 16 * MIB + limits.cpu_milli * KIB, 4);
}

const struct tier tier_kvm = {
    .name = VM_TIER_NAME,
    .engine = "kvm",
    .summary = "a kernel of its own in a hardware virtual machine; for hostile code",
    .automatic = true,
    .needs_self_test = true,
    .needs_root = true,
    .probe = probe,
    .boot = boot,
    .host_limits = host_limits,
    .shape = vm_guest_shape,
    .snapshot = snapshot,
    .restore = restore,
    .save = save_session,
    .resume = resume,
    .fingerprint = vm_guest_fingerprint,
    .record = record,
    .save_recording = save_recording,
};
