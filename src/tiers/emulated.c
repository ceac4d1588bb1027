/* The microvm tier's emulated engine: the same guest on QEMU's microvm machine, without KVM.
 *
 * QEMU does not count its emulator as a security boundary, so here the boundary is the jail: no
 * capabilities, the container tier's filter, and QEMU's own filter on top.
 */
#include "base/clock.h"
#include "base/io.h"
#include "jail/seccomp.h"
#include "tiers/disk_image.h"
#include "tiers/engine.h"
#include "tiers/host_program.h"
#include "tiers/qmp.h"
#include "tiers/vm_disk.h"
#include "tiers/vm_guest.h"
#include "tiers/vm_save.h"
#include "wire/qemu_shim.h"

#include <inttypes.h>
#include <sys/socket.h>

#define SHIM "cloche-qemu-shim.so"
#define MAX_OWN_ARGS 24

/* Descriptor 0 is the channel, 2 the log, and 3 the control socket. */
static const char *const machine[][2] = {
    {"-machine", "microvm,memory-backend=ram,pic=off,pit=off,rtc=on,isa-serial=on"},
    /* With a thread for each CPU, QEMU 7.2 can run a stale copy of code that the kernel has just
     * patched, and the guest panics. */
    {"-accel", "tcg,thread=single,tb-size=128"},
    /* x86-64-v2, which current Python wheels need. Newer instructions only emulate more slowly. */
    {"-cpu", "Nehalem-v1,+rdrand,+aes,+pclmulqdq,+arat"},
    {"-nodefaults", "-no-user-config"},
    {"-no-reboot", "-nographic"},
    {"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"},
    {"-global", "virtio-mmio.force-legacy=false"},
    /* A guest is saved stopped, and must not come back so. */
    {"-global", "migration.store-global-state=off"},
    {"-add-fd", "fd=4,set=1"},
    {"-chardev", "file,id=log,path=/dev/fdset/1,append=on"},
    {"-serial", "chardev:log"},
    {"-chardev", "socket,id=control,fd=3"},
    {"-mon", "control,mode=control"},
    {"-chardev", "socket,id=channel,fd=0"},
    {"-device", "virtio-serial-device,max_ports=2"},
    {"-device", "virtserialport,chardev=channel,nr=1"},
    {"-drive", "id=image,if=none,format=raw,readonly=on,file.locking=off,file.filename=/disk"},
    {"-device", "virtio-blk-device,drive=image"},
};

/* The guest's own disk, as descriptor 5. It need not survive a crash of the host. */
static const char *const own_disk[][2] = {
    {"-add-fd", "fd=5,set=2"},
    {"-drive", "id=own,if=none,format=raw,cache=unsafe,discard=unmap,werror=report,"
               "auto-read-only=off,file.locking=off,file.filename=/dev/fdset/2"},
    {"-device", "virtio-blk-device,drive=own"},
};

/* It comes last, so that a guest that was saved without it finds the other devices in their places.
 * A freed page may come back with its snapshot's bytes, so the guest is promised no zeros. */
#define BALLOON "virtio-balloon-device,free-page-reporting=on,page-poison=off"

/* A restored guest only seems to share its file; see vmm/qemu_memory.c. */
#define RAM_IN_FILE "memory-backend-file,share=on,align=2M,mem-path=" QEMU_MEMORY_PATH
#define RAM_IN_STATE "memory-backend-ram"

/* There is nothing to speculate on, and no other timer to measure the first against. */
#define EXTRA_ARGUMENTS "%s mitigations=off tsc_early_khz=%" PRIu64

struct command {
    const char *argv[2 * ARRAY_LEN(machine) + MAX_OWN_ARGS];
    size_t count;
    char memory[160];
    char cpus[24];
};

static void add(struct command *command, const char *option, const char *value)
{
    command->argv[command->count++] = option;
    command->argv[command->count++] = value;
}

/* `backend` is the kind of QEMU's memory object, with its options. */
static void begin(struct command *command, const struct launch *launch, const char *backend)
{
    *command = (struct command){.argv = {launch->runtime->program}, .count = 1};
    for (size_t i = 0; i < ARRAY_LEN(machine); i++)
        add(command, machine[i][0], machine[i][1]);
    for (size_t i = 0; launch->disk.fd >= 0 && i < ARRAY_LEN(own_disk); i++)
        add(command, own_disk[i][0], own_disk[i][1]);
    add(command, "-device", BALLOON);
    snprintf(command->memory, sizeof(command->memory), "%s,id=ram,reserve=off,size=%" PRIu64,
             backend, launch->shape.ram_bytes);
    snprintf(command->cpus, sizeof(command->cpus), "%" PRIu64, launch->shape.cpus);
    add(command, "-object", command->memory);
    add(command, "-smp", command->cpus);
}

/* `extra_fd` becomes 6: the initramfs for a boot, and for a restore the shim's line or -1. */
static int start(struct jail *jail, const struct launch *launch, struct mount_list *list,
                 const struct command *command, int control_fd, int extra_fd, struct error *err)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int fds[JAIL_MAX_MORE_FDS] = {control_fd, launch->log_fd,
                                  launch->disk.fd < 0 ? nothing : launch->disk.fd,
                                  extra_fd < 0 ? nothing : extra_fd};
    const size_t first_layer = QEMU_LAYERS_FD - (STDERR_FILENO + 1);
    char shim[PATH_MAX], lowest[PATH_MAX], layers[64];

    int r = helper_path(SHIM, shim, err);
    if (r < 0)
        return r;
    path_format(lowest, "/proc/self/fd/%d", launch->layer_fds[0]);
    mount_list_add(list, JAIL_BIND, SHIM, shim);
    mount_list_add(list, JAIL_BIND, "disk", lowest);
    memcpy(fds + first_layer, launch->layer_fds, launch->layer_fd_count * sizeof(int));
    snprintf(layers, sizeof(layers), QEMU_LAYERS_VARIABLE "=%zu", launch->layer_fd_count);

    const struct jail_spec spec = {
        .mounts = list->mounts,
        .mount_count = list->count,
        .cgroup = launch->cgroup,
        .argv = command->argv,
        .env = (const char *const[]){"LD_PRELOAD=/" SHIM, layers, NULL},
        .channel_fd = launch->channel_fd,
        .log_fd = launch->log_fd,
        .more_fds = fds,
        .more_fd_count = first_layer + launch->layer_fd_count,
        .seccomp = &seccomp_container,
    };
    return jail_start(jail, &spec, err);
}

/* The guest's time stamp counter is the host's. Left to measure its rate against an emulated timer,
 * the kernel fails whenever the host is busy, and may then never get a tick. */
static uint64_t measure_tsc_khz(void)
{
    uint64_t ticks[2] = {0}, us[2] = {0};

#ifdef __x86_64__
    for (size_t i = 0; i < 2; i++) {
        usleep(i * 50000);
        /* Again if we lost the CPU between the readings. */
        for (int tries = 0; tries < 1000 && (tries == 0 || clock_us() - us[i] > 1 + tries / 10U);
             tries++) {
            us[i] = clock_us();
            ticks[i] = __builtin_ia32_rdtsc();
        }
    }
#endif
    return (ticks[1] - ticks[0]) * 1000 / MAX(us[1] - us[0], 1);
}

static int boot(struct jail *jail, struct launch *launch, struct error *err)
{
    char kernel[PATH_MAX], arguments[1024];
    struct mount_list list = {0};
    struct command command;

    int r = vm_disk_prepare(launch, err);
    if (r < 0)
        return r;
    r = vm_guest_kernel_path(launch->runtime, kernel, err);
    if (r < 0)
        return r;
    r = disk_image_create(launch, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int initramfs = vm_guest_open_initramfs(launch->runtime, err);
    if (initramfs < 0)
        return initramfs;
    AUTO_CLOSE int control = vm_guest_open_line(&launch->runtime_fd, SOCK_STREAM, err);
    if (control < 0)
        return control;

    host_program_mount(&list);
    mount_list_add(&list, JAIL_PROC_MASKED, "proc", NULL);
    mount_list_add(&list, JAIL_BIND, "kernel", kernel);
    if (launch->state_dir)
        mount_list_add(&list, JAIL_BIND_WRITE, "snapshot", launch->state_dir);

    snprintf(arguments, sizeof(arguments), EXTRA_ARGUMENTS, vm_guest_arguments, measure_tsc_khz());
    begin(&command, launch, launch->state_dir ? RAM_IN_FILE : RAM_IN_STATE);
    add(&command, "-kernel", "/kernel");
    add(&command, "-initrd", "/proc/self/fd/6");
    add(&command, "-append", arguments);

    return start(jail, launch, &list, &command, control, initramfs, err);
}

/* A session has no memory file if it began with a cold boot, or under an earlier release. */
static int restore(struct jail *jail, struct launch *launch, struct error *err)
{
    AUTO_CLOSE int shim = -1;
    struct mount_list list = {0};
    struct command command;

    int r = vm_disk_load(launch, err);
    if (r < 0)
        return r;
    if (!launch->is_first_release) {
        r = disk_image_load(launch, err);
        if (r < 0)
            return r;
    }
    AUTO_CLOSE int state = vm_guest_open_state(launch, VM_SNAPSHOT_STATE, err);
    if (state < 0)
        return state;
    AUTO_CLOSE int control = vm_guest_open_line(&launch->runtime_fd, SOCK_STREAM, err);
    if (control < 0)
        return control;
    r = qmp_load(launch->runtime_fd, state, err);
    if (r < 0)
        return r;
    r = vm_guest_measure_memory(launch, err);
    if (r < 0 && r != -ENOENT)
        return r;
    if (r == 0) {
        shim = vm_guest_open_line(&launch->shim_fd, SOCK_SEQPACKET, err);
        if (shim < 0)
            return shim;
    }

    host_program_mount(&list);
    /* All that it wants of /proc now, before it will map RAM without reserving it. */
    mount_list_add(&list, JAIL_FILE, "proc/sys/vm/overcommit_memory", "0\n");
    mount_list_add(&list, JAIL_BIND, "snapshot", launch->state_dir);
    begin(&command, launch, shim >= 0 ? RAM_IN_FILE : RAM_IN_STATE);
    add(&command, "-incoming", "defer");

    return start(jail, launch, &list, &command, control, shim, err);
}

/* Leaves the guest stopped. */
static int snapshot(const struct jail *jail, const struct launch *launch, const struct save *save,
                    struct error *err)
{
    static const char *const files[] = {VM_SNAPSHOT_MEMORY, NULL};
    AUTO_CLOSE int state = vm_guest_create_state(save, VM_SNAPSHOT_STATE, err);

    (void)jail;
    if (state < 0)
        return state;
    int r = qmp_save(launch->runtime_fd, state, save->deadline_ms, err);
    if (r < 0)
        return r;
    if (launch->shim_fd >= 0) {
        r = vm_save_files(launch->shim_fd, save, MONITOR_SAVE_MEMORY, files, err);
        if (r < 0)
            return r;
    }
    return disk_image_save(launch, save->folder, err);
}

static int save_session(const struct jail *jail, const struct launch *launch,
                        const struct save *save, struct error *err)
{
    int r = vm_disk_link(launch, save->folder, err);
    if (r < 0)
        return r;
    r = snapshot(jail, launch, save, err);
    qmp_continue(launch->runtime_fd);
    return r;
}

static int probe(const struct home *home, struct runtime *runtime, struct error *err)
{
    (void)home;
    int r = vm_guest_probe(runtime, err);
    if (r < 0)
        return r;
    return host_program_find("qemu-system-x86_64", "qemu-system-x86", runtime->program, err);
}

static int fingerprint(const struct runtime *runtime, struct digest *digest, struct error *err)
{
    digest_add_str(digest, EXTRA_ARGUMENTS);
    digest_add_str(digest, BALLOON);
    for (size_t i = 0; i < ARRAY_LEN(machine); i++)
        digest_add_str(digest, machine[i][1]);
    for (size_t i = 0; i < ARRAY_LEN(own_disk); i++)
        digest_add_str(digest, own_disk[i][1]);
    return vm_guest_fingerprint(runtime, digest, err);
}

static struct cgroup_limits host_limits(struct cgroup_limits limits, const struct launch *launch)
{
    (void)launch;
    /* Its translated code and its heap; and up to 64 threads that read the disk. */
    return vm_guest_host_limits(limits, 256 * MIB, 80);
}

const struct tier tier_emulated = {
    .name = VM_TIER_NAME,
    .engine = "emulated",
    .summary = "a kernel of its own under QEMU's emulator; slow, and the boundary is the jail's",
    .caveat = "this microvm is emulated: it is slow, and its boundary is the jail's",
    .slow = true,
    .needs_root = true,
    .probe = probe,
    .boot = boot,
    .host_limits = host_limits,
    .shape = vm_guest_shape,
    .snapshot = snapshot,
    .restore = restore,
    .save = save_session,
    .resume = restore,
    .fingerprint = fingerprint,
};
