/* The container tier: the jail and nothing more. The agent runs on the host's kernel. */
#include "tiers/container.h"

#include "jail/seccomp.h"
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

static int boot(struct jail *jail, struct launch *launch, struct error *err)
{
    struct mount_list list = {0};

    int r = guest_tools_mount(&list, launch, "", err);
    if (r < 0)
        return r;
    mount_list_add(&list, JAIL_PROC_MASKED, "proc", NULL);
    mount_list_add(&list, JAIL_DEV, "dev", NULL);
    /* Nothing of the host's /sys; only a place for the agent to show the task its CPUs. */
    mount_list_add(&list, JAIL_EMPTY, "sys", NULL);
    mount_list_add(&list, JAIL_FILE, "sys/devices/system/cpu/online", "");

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
        .network = JAIL_NETWORK_TUN,
    };
    return jail_start(jail, &spec, err);
}

static struct cgroup_limits host_limits(struct cgroup_limits task)
{
    task.pids++; /* the agent */
    return task;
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
