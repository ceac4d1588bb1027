#include "guest/confine.h"

#include "base/io.h"
#include "guest/landlock.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#define CGROUP_MOUNT "/tmp/.cgroup"

int confine_boot(struct guest *guest, struct error *err)
{
    /* The bounding set caps what exec can grant. The agent keeps what it already holds. */
    if (prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return err_sys(err, "protect the agent");
    if (guest->shared_kernel)
        return 0;

    if (mkdir(CGROUP_MOUNT, 0700) < 0 || mount("none", CGROUP_MOUNT, "cgroup", 0, "pids") < 0 ||
        mkdir(CGROUP_MOUNT "/task", 0700) < 0)
        return err_sys(err, "create the task's cgroup");
    /* Only this descriptor will reach it, so a task that is root cannot lift its limit. */
    guest->pids_fd = open_dir_at(AT_FDCWD, CGROUP_MOUNT "/task");
    if (guest->pids_fd < 0 || umount2(CGROUP_MOUNT, MNT_DETACH) < 0)
        return err_sys(err, "hide the task's cgroup");
    return 0;
}

int confine_claim(struct guest *guest, struct error *err)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return err_sys(err, "list the CPUs");
    /* Begin where the scheduler has just woken us: it prefers a CPU that no neighbour is using. */
    int first = MAX(sched_getcpu(), 0);
    uint32_t missing = guest->limits.cpus;
    CPU_ZERO(&guest->cpus);
    for (int i = 0; i < CPU_SETSIZE && missing > 0; i++) {
        int cpu = (first + i) % CPU_SETSIZE;
        if (CPU_ISSET(cpu, &allowed)) {
            CPU_SET(cpu, &guest->cpus);
            missing--;
        }
    }
    if (missing > 0)
        return err_set(err, -ERANGE, "only %d CPUs are available; lower --cpus",
                       CPU_COUNT(&allowed));

    if (guest->pids_fd >= 0 &&
        write_text_at(guest->pids_fd, "pids.max", "%u", guest->limits.pids) < 0)
        return err_sys(err, "set the process limit");
    return 0;
}

int confine_seal(struct guest *guest, struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    int r =
        guest->shared_kernel ? landlock_build(guest->limits.writable, &guest->landlock_fd, err) : 0;
    if (r < 0)
        return r;

    if (syscall(SYS_capget, &header, sets) < 0)
        return err_sys(err, "read the agent's capabilities");
    sets[0].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    sets[0].permitted &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    return syscall(SYS_capset, &header, sets) < 0 ? err_sys(err, "drop CAP_SYS_ADMIN") : 0;
}

int confine_process(const struct guest *guest, pid_t pid)
{
    char number[16];

    if (sched_setaffinity(pid, sizeof(guest->cpus), &guest->cpus) < 0)
        return -1;
    if (guest->pids_fd < 0)
        return 0;

    AUTO_CLOSE int members = openat(guest->pids_fd, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    int len = snprintf(number, sizeof(number), "%d", pid ? pid : getpid());
    return members < 0 ? -1 : write_all(members, number, (size_t)len);
}

int confine_self(const struct guest *guest)
{
    uid_t id = guest->uid;

    if (guest->landlock_fd >= 0 && syscall(SYS_landlock_restrict_self, guest->landlock_fd, 0) < 0)
        return -1;
    return setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 ? -1 : setresuid(id, id, id);
}

uint32_t confine_reached(const struct guest *guest, unsigned just_exited)
{
    uint32_t reached = 0;
    struct statfs scratch;
    char count[32];

    if (fstatfs(guest->scratch_fd, &scratch) == 0) {
        if (scratch.f_bfree == 0)
            reached |= REACHED_DISK;
        if (scratch.f_files > 0 && scratch.f_ffree == 0)
            reached |= REACHED_INODES;
    }
    if (guest->pids_fd >= 0 &&
        read_text_at(guest->pids_fd, "pids.current", count, sizeof(count)) == 0 &&
        strtoul(count, NULL, 10) + just_exited >= guest->limits.pids)
        reached |= REACHED_PIDS;
    return reached;
}
