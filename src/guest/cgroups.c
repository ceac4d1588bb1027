#include "guest/cgroups.h"

#include "base/io.h"

#include <inttypes.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MOUNT "/tmp/.cgroup"

/* Only the descriptor will reach it, so a task that is root cannot lift its limit. */
static int create_hidden(const char *type, const char *options, const char *enable, int *ret_fd,
                         int *ret_members_fd)
{
    if (mount("none", MOUNT, type, 0, options) < 0 ||
        (enable && write_text_at(AT_FDCWD, MOUNT "/cgroup.subtree_control", "%s", enable) < 0) ||
        mkdir(MOUNT "/task", 0700) < 0)
        return -1;
    *ret_fd = open_dir_at(AT_FDCWD, MOUNT "/task");
    *ret_members_fd = open(MOUNT "/task/cgroup.procs", O_WRONLY | O_CLOEXEC);
    return *ret_fd < 0 || *ret_members_fd < 0 ? -1 : umount2(MOUNT, MNT_DETACH);
}

static int limit_memory(const struct guest *guest, uint64_t bytes)
{
    return write_text_at(guest->memory_fd, "memory.max", "%" PRIu64, bytes);
}

static int watch_pressure(struct guest *guest)
{
    /* No process of the task's could run for a tenth of 2 seconds. */
    static const char trigger[] = "full 200000 2000000";

    guest->pressure_fd = openat(guest->memory_fd, "memory.pressure", O_RDWR | O_CLOEXEC);
    return guest->pressure_fd < 0 ? -1 : write_all(guest->pressure_fd, trigger, sizeof(trigger));
}

int cgroups_boot(struct guest *guest, const struct guest_limits *likely, struct error *err)
{
    if (guest->kernel == KERNEL_HOST)
        return 0;
    /* gVisor has only version 1, and the stock kernel's memory controller only version 2. */
    if (mkdir(MOUNT, 0700) < 0 ||
        create_hidden("cgroup", "pids", NULL, &guest->pids_fd, &guest->pids_members_fd) < 0)
        return err_sys(err, "create the task's cgroup");
    /* Without that option, each process that joins a cgroup waits for an RCU grace period. */
    if (guest->kernel == KERNEL_VM &&
        (create_hidden("cgroup2", "favordynmods", "+memory", &guest->memory_fd,
                       &guest->memory_members_fd) < 0 ||
         write_text_at(guest->memory_fd, "memory.oom.group", "1") < 0 ||
         limit_memory(guest, likely->memory_bytes) < 0 || watch_pressure(guest) < 0))
        return err_sys(err, "create the task's memory cgroup");
    return 0;
}

int cgroups_limit(const struct guest *guest, struct error *err)
{
    if (guest->pids_fd >= 0 &&
        write_text_at(guest->pids_fd, "pids.max", "%u", guest->limits.pids) < 0)
        return err_sys(err, "set the process limit");
    if (guest->memory_fd >= 0 && limit_memory(guest, guest->limits.memory_bytes) < 0)
        return err_sys(err, "set the memory limit");
    /* A session outlives any one process. */
    if (guest->memory_fd >= 0 && guest->is_session &&
        write_text_at(guest->memory_fd, "memory.oom.group", "0") < 0)
        return err_sys(err, "set the memory limit");
    return cgroups_check_room(guest, err);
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

void cgroups_on_pressure(struct guest *guest)
{
    int fd = guest->memory_fd;
    uint64_t limit = read_counter_at(fd, "memory.max", "");
    uint64_t cache = read_counter_at(fd, "memory.stat", "active_file ") +
                     read_counter_at(fd, "memory.stat", "inactive_file ");

    /* With more cache than this to evict, it is merely reading a lot. */
    if (cache < MIN(limit / 16, 8 * MIB) && write_text_at(fd, "cgroup.kill", "1") == 0)
        guest->thrash_kills++;
}

uint64_t cgroups_process_count(const struct guest *guest)
{
    return guest->pids_fd < 0 ? 0 : read_counter_at(guest->pids_fd, "pids.current", "");
}

uint64_t cgroups_oom_kills(const struct guest *guest)
{
    if (guest->memory_fd < 0)
        return 0;
    return guest->thrash_kills + read_counter_at(guest->memory_fd, "memory.events", "oom_kill ");
}

int cgroups_check_room(const struct guest *guest, struct error *err)
{
    if (cgroups_oom_kills(guest) > 0)
        return err_set(err, -ENOMEM,
                       "this template needs more memory before any task; raise --memory");
    return 0;
}
