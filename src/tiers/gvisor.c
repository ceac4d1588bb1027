/* The gvisor tier: the agent runs on gVisor's kernel, the sentry, and runsc runs in a jail.
 *
 *     cloche-init ─┬─ gofer    serves the image, read-only
 *                  └─ sentry   holds the channel as the agent's standard input
 *
 * runsc believes that it is root, and adds its own namespaces and seccomp filters inside ours. Its
 * bundle and state exist only in the jail's mounts, so there is nothing to clean up after it.
 */
#include "tiers/gvisor.h"

#include "base/io.h"
#include "base/walk.h"
#include "tiers/guest_tools.h"
#include "tiers/runsc.h"
#include "wire/protocol.h"

#define MAX_ARGS (RUNSC_MAX_FLAGS + 8)

#define AS_JSON(capability) "\"" #capability "\","
#define CAPABILITIES "[" GUEST_CAPABILITIES(AS_JSON) "\"CAP_SYS_ADMIN\", \"CAP_NET_ADMIN\"]"

/* The agent sets no_new_privs itself, except for a session.
 * This is the same for every sandbox: a restore must repeat the configuration of its snapshot. */
static const char oci_config[] =
    "{\"ociVersion\": \"1.0.2\","
    " \"root\": {\"path\": \"/bundle/rootfs\", \"readonly\": true},"
    " \"hostname\": \"cloche\","
    " \"process\": {"
    "   \"args\": [\"" GUEST_AGENT "\", \"" AGENT_ON_GVISOR "\"],"
    "   \"cwd\": \"/\","
    "   \"user\": {\"uid\": 0, \"gid\": 0},"
    "   \"rlimits\": [{\"type\": \"RLIMIT_NOFILE\", \"soft\": 65536, \"hard\": 65536}],"
    "   \"capabilities\": {"
    "     \"bounding\": " CAPABILITIES ","
    "     \"permitted\": " CAPABILITIES ","
    "     \"effective\": " CAPABILITIES "}}}";

/* Fills `argv` with runsc, its flags, `command` and the container's name. */
static void build_argv(const char **argv, const struct runtime *runtime, const char *const *command)
{
    *argv++ = "/runsc";
    argv += runsc_flags(runtime, argv);
    while (*command)
        *argv++ = *command++;
    *argv++ = "sandbox";
    *argv = NULL;
}

static int start(struct jail *jail, const struct launch *launch, const char *const *command,
                 enum jail_mount_kind state_access, struct error *err)
{
    const char *argv[1 + MAX_ARGS] = {"/init"};
    char init[PATH_MAX], sidecars[PATH_MAX];
    struct mount_list list = {0};

    mount_list_add(&list, JAIL_EMPTY, "", NULL);
    int r = helper_path("cloche-init", init, err);
    if (r == 0)
        r = guest_tools_mount(&list, launch, "bundle/rootfs", err);
    if (r < 0)
        return r;
    mount_list_add(&list, JAIL_FILE, "bundle/config.json", oci_config);
    mount_list_add(&list, JAIL_BIND, "init", init);
    mount_list_add(&list, JAIL_BIND, "runsc", launch->runtime->program);
    if (runsc_sidecar_dir(launch->runtime, sidecars))
        mount_list_add(&list, JAIL_BIND, "gvisor-bin", sidecars);
    if (launch->state_dir)
        mount_list_add(&list, state_access, "snapshot", launch->state_dir);
    mount_list_add(&list, JAIL_PROC, "proc", NULL);
    mount_list_add(&list, JAIL_DEV, "dev", NULL);
    mount_list_add(&list, JAIL_SCRATCH, "run", NULL);
    mount_list_add(&list, JAIL_EMPTY, "tmp", NULL);
    build_argv(argv + 1, launch->runtime, command);

    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .cgroup = launch->cgroup,
        .argv = argv,
        .channel_fd = launch->channel_fd,
        .log_fd = launch->log_fd,
        .capabilities = JAIL_ALL_CAPABILITIES,
    };
    return jail_start(jail, &spec, err);
}

static int boot(struct jail *jail, struct launch *launch, struct error *err)
{
    static const char *const command[] = {"run", "--detach", "--bundle=/bundle", NULL};

    return start(jail, launch, command, JAIL_BIND_WRITE, err);
}

static int restore(struct jail *jail, struct launch *launch, struct error *err)
{
    static const char *const command[] = {
        "restore", "--detach", "--bundle=/bundle", "--image-path=/snapshot", NULL,
    };

    return start(jail, launch, command, JAIL_BIND, err);
}

static int snapshot(const struct jail *jail, const struct launch *launch, struct error *err)
{
    const char *const command[] = {
        "checkpoint",
        "--image-path=/snapshot",
        "--compression=none",
        NULL,
    };
    const char *argv[MAX_ARGS];

    build_argv(argv, launch->runtime, command);
    return jail_run(jail, argv, launch->log_fd, NULL, err);
}

static int save(const struct jail *jail, const struct launch *launch, const char *folder,
                struct error *err)
{
    const char *const command[] = {
        "checkpoint", "--leave-running", ("--image-path=" JAIL_RUN_FOLDER), "--compression=none",
        NULL,
    };
    const char *argv[MAX_ARGS];

    build_argv(argv, launch->runtime, command);
    return jail_run(jail, argv, launch->log_fd, folder, err);
}

static int add_sidecar(void *digest, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    digest_add_stat(digest, &entry->info);
    return 0;
}

static int fingerprint(const struct runtime *runtime, struct digest *digest, struct error *err)
{
    const char *flags[RUNSC_MAX_FLAGS];
    char sidecars[PATH_MAX];

    digest_add_str(digest, oci_config);
    for (size_t i = 0, count = runsc_flags(runtime, flags); i < count; i++)
        digest_add_str(digest, flags[i]);
    if (digest_add_identity(digest, runtime->program) < 0)
        return err_sys(err, "examine %s", runtime->program);
    if (!runsc_sidecar_dir(runtime, sidecars))
        return 0;
    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, sidecars);
    return walk_dir(dir, add_sidecar, digest, err);
}

/* The guest enforces the task's own process limit. This one binds a sentry that has been taken
 * over. A guest process can cost the host a stub, a thread in it for each CPU, and a sentry thread.
 */
static struct cgroup_limits host_limits(struct cgroup_limits task)
{
    const uint64_t largest_allowed = 4 * MIB;

    task.pids =
        MIN(256 + 8 * task.pids + 4 * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), largest_allowed);
    return task;
}

const struct tier tier_gvisor = {
    .name = "gvisor",
    .engine = "runsc",
    .summary = "a separate kernel in user space; for hostile code",
    .automatic = true,
    .shares_folders = true,
    .probe = runsc_probe,
    .boot = boot,
    .host_limits = host_limits,
    .snapshot = snapshot,
    .restore = restore,
    .save = save,
    .resume = restore,
    .companions = runsc_sidecar_dir,
    .fingerprint = fingerprint,
    .large_files = (const char *const[]){"pages.img", NULL},
};
