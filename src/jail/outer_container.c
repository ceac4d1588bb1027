#include "jail/outer_container.h"

#include "base/io.h"
#include "base/process.h"
#include "jail/ids.h"
#include "jail/rootless.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#define HOST_PID_NAMESPACE 0xEFFFFFFCU /* its inode, which the kernel fixes */
#define CGROUPS "/sys/fs/cgroup"

static const struct {
    int number;
    const char *name;
} capabilities[] = {
    {CAP_SYS_ADMIN, "SYS_ADMIN"},

    {CAP_SETUID, "SETUID"},
    {CAP_SETGID, "SETGID"},
    {CAP_SETFCAP, "SETFCAP"},
    {CAP_CHOWN, "CHOWN"},
    {CAP_DAC_OVERRIDE, "DAC_OVERRIDE"},
    {CAP_FOWNER, "FOWNER"},
    {CAP_FSETID, "FSETID"},
    {CAP_KILL, "KILL"},
};

bool outer_container_is_present(void)
{
    struct stat info;

    return stat("/proc/self/ns/pid", &info) == 0 && info.st_ino != HOST_PID_NAMESPACE;
}

static bool maps_ids_through(const char *path, unsigned long last)
{
    AUTO_FCLOSE FILE *map = fopen(path, "re");
    char line[64];

    while (map && fgets(line, sizeof(line), map)) {
        char *next = line;
        unsigned long first = strtoul(next, &next, 10);
        strtoul(next, &next, 10); /* the id outside */
        if (first <= JAIL_FIRST_ID && last - first < strtoul(next, NULL, 10))
            return true;
    }
    return !map; /* which is no verdict on the ids */
}

static int need_ids(struct error *err)
{
    unsigned long last = rootless_is_active() ? JAIL_FIRST_ID + JAIL_ID_COUNT - 1 : SERVICE_LAST_ID;

    if (maps_ids_through("/proc/self/uid_map", last) &&
        maps_ids_through("/proc/self/gid_map", last))
        return 0;
    return err_set(err, -EPERM,
                   "the user and group ids %u to %u, which its user namespace does not map; run "
                   "Podman or Docker as root, with --userns=host",
                   JAIL_FIRST_ID, SERVICE_LAST_ID);
}

static int need_capabilities(struct error *err)
{
    char missing[512] = "";
    uint64_t held = 0;

    if (process_capabilities(&held) < 0)
        return err_sys(err, "a way to read its capabilities");
    for (size_t i = 0, len = 0; i < ARRAY_LEN(capabilities); i++) {
        if (!(held >> capabilities[i].number & 1))
            len += (size_t)snprintf(missing + len, sizeof(missing) - len, " --cap-add=%s",
                                    capabilities[i].name);
    }
    return *missing ? err_set(err, -EPERM, "capabilities; add%s", missing) : 0;
}

static bool is_administrator(void)
{
    uint64_t held = 0;

    return process_capabilities(&held) == 0 && held >> CAP_SYS_ADMIN & 1;
}

/* Docker's default filter lets CAP_SYS_ADMIN make every call of ours but this one. */
static int need_system_calls(struct error *err)
{
    if (!is_administrator()) /* the kernel itself would refuse */
        return 0;
    if (syscall(SYS_pivot_root, "", "") < 0 && (errno == EPERM || errno == ENOSYS))
        return err_set(err, -EPERM,
                       "the system call pivot_root, which its seccomp filter refuses; add "
                       "--security-opt seccomp=unconfined");
    return 0;
}

static bool is_read_only(const char *path)
{
    struct statvfs info;

    return statvfs(path, &info) == 0 && info.f_flag & ST_RDONLY;
}

/* The kernel lets a jail mount a /proc of its own only where a whole one is already in view. */
static int need_mounts(struct error *err)
{
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};

    if (!is_administrator() || (!is_read_only("/proc/sys") && !is_read_only(CGROUPS "/memory") &&
                                !is_read_only(CGROUPS "/cgroup.procs")))
        return 0;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return err_sys(err, "the right to mount (add --security-opt apparmor=unconfined, or with "
                            "SELinux --security-opt label=disable)");
    if (mount_setattr(AT_FDCWD, CGROUPS, AT_RECURSIVE, &writable, sizeof(writable)) < 0)
        return err_sys(err, "cgroups of its own at " CGROUPS " that can be made writable");
    return 0;
}

size_t outer_container_settle(struct error lacks[OUTER_CONTAINER_MAX_LACKS])
{
    static int (*const needs[OUTER_CONTAINER_MAX_LACKS])(struct error *) = {
        need_ids, need_capabilities, need_system_calls, need_mounts};
    size_t count = 0;

    if (geteuid() != 0 || !outer_container_is_present())
        return 0;
    for (size_t i = 0; i < ARRAY_LEN(needs); i++)
        count += needs[i](&lacks[count]) < 0;
    return count;
}

int outer_container_require(struct error *err)
{
    static bool is_settled; /* the process may have given up privileges since */
    struct error lacks[OUTER_CONTAINER_MAX_LACKS];

    size_t count = is_settled ? 0 : outer_container_settle(lacks);
    is_settled = count == 0;
    if (is_settled)
        return 0;
    return err_set(err, -EPERM, "this container lacks %.900s%s", lacks[0].text,
                   count > 1 ? " ('cloche doctor' lists what else it lacks)" : "");
}
