/* The container tier: the jail and nothing more. The agent runs on the host's kernel. */
#include "base/io.h"
#include "jail/loop.h"
#include "jail/seccomp.h"
#include "tiers/disk_image.h"
#include "tiers/engine.h"
#include "tiers/guest_tools.h"
#include "wire/protocol.h"

#include <sys/utsname.h>

static int probe(const struct home *home, struct runtime *runtime, struct error *err)
{
    struct utsname kernel;

    (void)home;
    if (uname(&kernel) < 0)
        return err_sys(err, "identify the kernel");
    snprintf(runtime->version, sizeof(runtime->version), "Linux %.50s", kernel.release);
    return 0;
}

static int mount_disk(struct launch *launch, struct error *err)
{
    int r = disk_image_create(launch, err);
    if (r < 0)
        return r;
    r = loop_mount(launch->disk.fd, err);
    if (r < 0)
        return r;
    launch->disk.mount_fd = r;
    if (fchownat(r, "", JAIL_FIRST_ID, JAIL_FIRST_ID, AT_EMPTY_PATH) < 0)
        return err_sys(err, "give the disk to the jail");
    return 0;
}

/* The sandbox's own cgroup, from which Node and Java learn their limits, and the agent its use. */
static void show_cgroup(struct mount_list *list, const struct cgroup *cgroup,
                        char sources[CGROUP_CONTROLLERS][PATH_MAX])
{
    /* On version 1, Java believes none unless these are mounted too. One file of each will do. */
    static const char *const others[] = {"/sys/fs/cgroup/cpuacct/cgroup.clone_children",
                                         "/sys/fs/cgroup/cpuset/cgroup.clone_children"};

    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++)
        path_format(sources[i], "/proc/self/fd/%d", cgroup->fds[i]);
    if (cgroup->host.v2) {
        mount_list_add(list, JAIL_BIND, "sys/fs/cgroup", sources[CGROUP_MEMORY]);
        return;
    }
    mount_list_add(list, JAIL_BIND, "sys/fs/cgroup/memory", sources[CGROUP_MEMORY]);
    mount_list_add(list, JAIL_BIND, "sys/fs/cgroup/cpu", sources[CGROUP_CPU]);
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        if (access(others[i], F_OK) == 0)
            mount_list_add(list, JAIL_BIND, others[i] + 1, others[i]);
    }
}

static int boot(struct jail *jail, struct launch *launch, struct error *err)
{
    char cgroup_paths[CGROUP_CONTROLLERS][PATH_MAX];
    struct mount_list list = {0};

    int r = loop_is_available() ? mount_disk(launch, err) : 0;
    if (r < 0)
        return r;
    r = guest_tools_mount(&list, launch, "", err);
    if (r < 0)
        return r;
    mount_list_add(&list, JAIL_PROC_MASKED, "proc", NULL);
    mount_list_add(&list, JAIL_DEV, "dev", NULL);
    /* Nothing of the host's /sys; only places to show the workload its CPUs and its memory. */
    mount_list_add(&list, JAIL_EMPTY, "sys", NULL);
    mount_list_add(&list, JAIL_FILE, "sys/devices/system/cpu/online", "");
    show_cgroup(&list, launch->cgroup, cgroup_paths);

    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .cgroup = launch->cgroup,
        .argv = (const char *const[]){GUEST_AGENT, AGENT_ON_HOST, NULL},
        .channel_fd = launch->channel_fd,
        .log_fd = launch->log_fd,
        .capabilities = AGENT_CAPABILITY_MASK,
        .seccomp = &seccomp_container,
        .allows_setuid = true,
        .frees_segments = true,
        .has_own_allowances = true,
        .network = JAIL_NETWORK_TUN,
    };
    return jail_start(jail, &spec, err);
}

/* A session's services must still get threads when its commands have used up theirs. So there the
 * guest limits each of its two users, and this limit stands behind. */
static struct cgroup_limits host_limits(struct cgroup_limits limits, const struct launch *launch)
{
    const uint64_t agent = 1, services = 256;

    limits.pids = launch->is_session ? 2 * limits.pids + services : limits.pids + agent;
    return limits;
}

const struct tier tier_container = {
    .name = "container",
    .engine = "jail",
    .summary = "shares the host's kernel; for trusted code only",
    .shares_folders = true,
    .probe = probe,
    .boot = boot,
    .host_limits = host_limits,
};
