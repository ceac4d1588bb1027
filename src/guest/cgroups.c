#include "guest/cgroups.h"

#include "base/io.h"

#include <inttypes.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MOUNT "/tmp/.cgroup"
#define SHOWN "/sys/fs/cgroup" /* in a container, the host's for this sandbox */

/* Only the descriptor will reach it, so a workload that is root cannot lift its limit. */
static int create_hidden(const char *type, const char *options, const char *enable, int *ret_fd,
                         int *ret_members_fd)
{
    if (mount("none", MOUNT, type, 0, options) < 0 ||
        (enable && write_text_at(AT_FDCWD, MOUNT "/cgroup.subtree_control", "%s", enable) < 0) ||
        mkdir(MOUNT "/workload", 0700) < 0)
        return -1;
    *ret_fd = open_dir_at(AT_FDCWD, MOUNT "/workload");
    *ret_members_fd = open(MOUNT "/workload/cgroup.procs", O_WRONLY | O_CLOEXEC);
    return *ret_fd < 0 || *ret_members_fd < 0 ? -1 : umount2(MOUNT, MNT_DETACH);
}

static int limit_memory(const struct guest *guest, uint64_t bytes)
{
    return write_text_at(guest->memory_fd, "memory.max", "%" PRIu64, bytes);
}

static int watch_pressure(struct guest *guest)
{
    /* No process of the workload's could run for a tenth of 2 seconds. */
    static const char trigger[] = "full 200000 2000000";

    guest->pressure_fd = openat(guest->memory_fd, "memory.pressure", O_RDWR | O_CLOEXEC);
    return guest->pressure_fd < 0 ? -1 : write_all(guest->pressure_fd, trigger, sizeof(trigger));
}

static int boot_in_vm(struct guest *guest, const struct guest_limits *likely)
{
    /* The stock kernel has memory only on version 2. Without that option, each process that joins a
     * cgroup there waits for an RCU grace period. */
    if (create_hidden("cgroup", "pids", NULL, &guest->pids_fd, &guest->pids_members_fd) < 0 ||
        create_hidden("cgroup2", "favordynmods", "+memory", &guest->memory_fd,
                      &guest->memory_members_fd) < 0)
        return -1;
    return limit_memory(guest, likely->memory_bytes) < 0 ? -1 : watch_pressure(guest);
}

static int boot_on_gvisor(struct guest *guest)
{
    if (create_hidden("cgroup2", NULL, "+pids", &guest->pids_fd, &guest->pids_members_fd) < 0)
        return -1;
    guest->freezer_fd = openat(guest->pids_fd, "cgroup.freeze", O_WRONLY | O_CLOEXEC);
    return guest->freezer_fd < 0 ? -1 : 0;
}

int cgroups_boot(struct guest *guest, const struct guest_limits *likely, struct error *err)
{
    if (guest->kernel == KERNEL_HOST) {
        bool is_v1 = access(SHOWN "/memory", F_OK) == 0;
        guest->memory_fd = open_dir_at(AT_FDCWD, is_v1 ? SHOWN "/memory" : SHOWN);
        return guest->memory_fd < 0 ? err_sys(err, "find the sandbox's cgroup") : 0;
    }
    if (mkdir(MOUNT, 0700) < 0)
        return err_sys(err, "create a place to mount cgroups");
    int r = guest->kernel == KERNEL_VM ? boot_in_vm(guest, likely) : boot_on_gvisor(guest);
    return r < 0 ? err_sys(err, "create the workload's cgroup") : 0;
}

int cgroups_limit(const struct guest *guest, struct error *err)
{
    if (guest->pids_fd >= 0 &&
        write_text_at(guest->pids_fd, "pids.max", "%u", guest->limits.pids) < 0)
        return err_sys(err, "set the process limit");
    if (guest->kernel != KERNEL_VM)
        return 0;
    /* A session outlives any one process. A single run ends with whichever is killed. */
    if (limit_memory(guest, guest->limits.memory_bytes) < 0 ||
        write_text_at(guest->memory_fd, "memory.oom.group", "%d", !guest->is_session) < 0)
        return err_sys(err, "set the memory limit");
    return 0;
}

void cgroups_freeze(const struct guest *guest, bool frozen)
{
    if (guest->freezer_fd >= 0)
        write_all_at(guest->freezer_fd, frozen ? "1" : "0", 1, 0);
}

static int join(int members_fd, pid_t pid)
{
    char number[16];

    if (members_fd < 0)
        return 0;
    int len = snprintf(number, sizeof(number), "%d", pid ? pid : getpid());
    return write_all_at(members_fd, number, (size_t)len, 0);
}

int cgroups_count_process(const struct guest *guest, pid_t pid)
{
    return join(guest->pids_members_fd, pid);
}

int cgroups_count_memory(const struct guest *guest)
{
    return join(guest->memory_members_fd, 0);
}

uint64_t cgroups_process_count(const struct guest *guest)
{
    return guest->pids_fd < 0 ? 0 : read_counter_at(guest->pids_fd, "pids.current", "");
}
