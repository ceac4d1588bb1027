#include "guest/confine.h"

#include "guest/cgroups.h"
#include "guest/disk.h"
#include "guest/memory.h"
#include "jail/landlock_abi.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* What only the agent may do, and only until the sandbox is claimed. */
static const int set_up_capabilities[] = {CAP_SYS_ADMIN, CAP_SYS_TIME};

int confine_boot(struct error *err)
{
    /* The bounding set caps what exec can grant. The agent keeps what it already holds. */
    for (size_t i = 0; i < ARRAY_LEN(set_up_capabilities); i++) {
        if (prctl(PR_CAPBSET_DROP, set_up_capabilities[i], 0, 0, 0) < 0)
            return err_sys(err, "keep the agent's capabilities from the workload");
    }
    /* This one it needs for good, since the network may be made on first use. */
    if (prctl(PR_CAPBSET_DROP, CAP_NET_ADMIN, 0, 0, 0) < 0)
        return err_sys(err, "keep the agent's capabilities from the workload");
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? err_sys(err, "protect the agent") : 0;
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
    int r = cgroups_limit(guest, err);
    if (r < 0)
        return r;
    return memory_check_room(guest, err);
}

static int drop_capabilities(bool net_admin_too)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    uint32_t dropped = net_admin_too ? CAP_TO_MASK(CAP_NET_ADMIN) : 0;

    for (size_t i = 0; i < ARRAY_LEN(set_up_capabilities); i++)
        dropped |= CAP_TO_MASK(set_up_capabilities[i]);
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    sets[0].effective &= ~dropped;
    sets[0].permitted &= ~dropped;
    return (int)syscall(SYS_capset, &header, sets);
}

static int allow(int ruleset_fd, const char *path, uint64_t access, struct error *err)
{
    AUTO_CLOSE int dir = open(path, O_PATH | O_CLOEXEC);

    if (dir < 0 || landlock_allow(ruleset_fd, dir, access) < 0)
        return err_sys(err, "add %s to the Landlock ruleset", path);
    return 0;
}

/* A second lock on what the mounts and the PID namespace already deny to the workload. Leaves
 * `landlock_fd` alone if the kernel has no Landlock, or only its first version, which would forbid
 * every rename between folders. */
static int build_ruleset(struct guest *guest, struct error *err)
{
    static const char *const scratch_dirs[] = {GUEST_HOME, "/tmp", "/var/tmp", "/dev/shm"};
    bool writable = guest->limits.writable;

    int version = landlock_version();
    if (version <= 0)
        return version < 0 ? err_sys(err, "ask for Landlock's version") : 0;

    uint64_t change = landlock_known(version, LANDLOCK_CHANGE);
    AUTO_CLOSE int fd = landlock_create(version, change | LANDLOCK_MAKE_DEVICE);
    if (fd < 0)
        return err_sys(err, "create a Landlock ruleset");

    int r = allow(fd, writable ? "/" : "/dev", writable ? change : change & LANDLOCK_WRITE_CONTENTS,
                  err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(scratch_dirs); i++) {
        r = allow(fd, scratch_dirs[i], change, err);
        if (r < 0)
            return r;
    }
    r = guest->own_workdir ? allow(fd, guest->own_workdir, change, err) : 0;
    if (r < 0)
        return r;
    guest->landlock_fd = take_fd(&fd);
    return 0;
}

static int forbid_privileges(struct guest *guest, struct error *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_sys(err, "set no_new_privs");
    if (guest->kernel != KERNEL_HOST)
        return 0;
    return build_ruleset(guest, err);
}

int confine_lock(struct guest *guest, struct error *err)
{
    int r = guest->sudo ? 0 : forbid_privileges(guest, err);
    if (r < 0)
        return r;
    /* A session that has a kernel of its own can be restored, and then needs its clock and name
     * set. */
    if (guest->is_session && guest->kernel != KERNEL_HOST)
        return 0;
    return drop_capabilities(false) < 0 ? err_sys(err, "drop capabilities") : 0;
}

int confine_envd(const struct guest *guest)
{
    /* Its memory counts, since it works for the workload. Its processes inherit the CPUs. */
    if (cgroups_count_memory(guest) < 0 ||
        sched_setaffinity(0, sizeof(guest->cpus), &guest->cpus) < 0)
        return -1;
    return setsid() < 0 ? -1 : drop_capabilities(true);
}

int confine_count(const struct guest *guest, pid_t pid)
{
    return memory_mark_as_workload(pid) < 0 ? -1 : cgroups_count_process(guest, pid);
}

int confine_forks(const struct guest *guest, pid_t pid)
{
    const struct rlimit most = {guest->limits.pids, guest->limits.pids};

    if (guest->kernel != KERNEL_HOST || !guest->is_session)
        return 0;
    return prlimit(pid, RLIMIT_NPROC, &most, NULL);
}

int confine_process(const struct guest *guest, pid_t pid)
{
    if (sched_setaffinity(pid, sizeof(guest->cpus), &guest->cpus) < 0)
        return -1;
    return confine_count(guest, pid) < 0 ? -1 : confine_forks(guest, pid);
}

int confine_self(const struct guest *guest)
{
    if (guest->landlock_fd >= 0 && syscall(SYS_landlock_restrict_self, guest->landlock_fd, 0) < 0)
        return -1;
    if (setgroups(guest->group_count, guest->groups) < 0 ||
        setresgid(guest->gid, guest->gid, guest->gid) < 0)
        return -1;
    return setresuid(guest->uid, guest->uid, guest->uid);
}

uint32_t confine_reached(const struct guest *guest, unsigned just_exited)
{
    uint32_t reached = disk_reached(guest);

    if (cgroups_process_count(guest) + just_exited >= guest->limits.pids)
        reached |= REACHED_PIDS;
    return reached;
}
