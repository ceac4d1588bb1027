/* The gvisor tier: the agent runs on gVisor's kernel, the sentry, and runsc runs in a jail.
 *
 *     cloche-init ─┬─ gofer    serves the image, read-only
 *                  └─ sentry   holds the channel as the agent's standard input, and the disk's file
 *
 * runsc believes that it is root, and adds its own namespaces and seccomp filters inside ours. Its
 * bundle and state exist only in the jail's mounts, so there is nothing to clean up after it.
 */
#include "base/io.h"
#include "base/walk.h"
#include "tiers/disk_folder.h"
#include "tiers/engine.h"
#include "tiers/guest_tools.h"
#include "tiers/runsc.h"
#include "tiers/runsc_words.h"
#include "wire/protocol.h"

#include <inttypes.h>

#define MAX_ARGS (RUNSC_MAX_FLAGS + 14)
#define HEAP_LIBRARY "cloche-heap.so"

/* What the sentry may use for itself, beyond the guest's memory. It keeps every file's name and
 * attributes there, and no more than a million of them get an allowance. */
#define SENTRY_BYTES (256 * MIB)
#define SENTRY_BYTES_PER_INODE (2 * KIB)
#define SENTRY_INODES MIB

#define AS_JSON(capability) "\"" #capability "\","
#define AGENT_ONLY "\"CAP_SYS_ADMIN\", \"CAP_NET_ADMIN\""

/* The agent sets no_new_privs itself, except for a session.
 * A restore must repeat the configuration of its snapshot, so a change here strands saved sessions.
 */
#define OCI_CONFIG(capabilities)                                                         \
    "{\"ociVersion\": \"1.0.2\","                                                        \
    " \"root\": {\"path\": \"/bundle/rootfs\", \"readonly\": true},"                     \
    " \"hostname\": \"cloche\","                                                         \
    " \"process\": {"                                                                    \
    "   \"args\": [\"" GUEST_AGENT "\", \"" AGENT_ON_GVISOR "\"],"                       \
    "   \"cwd\": \"/\","                                                                 \
    "   \"user\": {\"uid\": 0, \"gid\": 0},"                                             \
    "   \"rlimits\": [{\"type\": \"RLIMIT_NOFILE\", \"soft\": 65536, \"hard\": 65536}]," \
    "   \"capabilities\": {"                                                             \
    "     \"bounding\": [" capabilities AGENT_ONLY "],"                                  \
    "     \"permitted\": [" capabilities AGENT_ONLY "],"                                 \
    "     \"effective\": [" capabilities AGENT_ONLY "]}}"

static const char oci_config[] = OCI_CONFIG(GUEST_CAPABILITIES(AS_JSON));

/* These annotations make the mount a tmpfs whose contents are in a file in the jail's /disk. */
#define DISK_CONFIG                                           \
    ", \"mounts\": [{\"destination\": \"" GUEST_DISK          \
    "\", \"type\": \"bind\", \"source\": \"/disk\"}%s],"      \
    " \"annotations\": {"                                     \
    "   \"dev.gvisor.spec.mount.disk.source\": \"/disk\","    \
    "   \"dev.gvisor.spec.mount.disk.type\": \"tmpfs\","      \
    "   \"dev.gvisor.spec.mount.disk.share\": \"container\"," \
    "   \"dev.gvisor.spec.mount.disk.options\": \"size=%" PRIu64 ",nr_inodes=%" PRIu64 "\"}"

/* The sentry takes the image for unchanging, and would read a file that has grown only as far as
 * its old end. In a mount of their own, it checks the host's folders at each use. */
#define FOLDERS GUEST_TOOLS "/" GUEST_FOLDERS
#define FOLDERS_CONFIG                                         \
    ", {\"destination\": \"" FOLDERS "\", \"type\": \"bind\"," \
    " \"source\": \"/bundle/rootfs" FOLDERS "\", \"options\": [\"rbind\", \"ro\"]}"

/* What the jail's files say. */
struct texts {
    char config[sizeof(oci_config) + sizeof(DISK_CONFIG) + sizeof(FOLDERS_CONFIG) + 64];
    char meminfo[64], cpu_quota[32];
    char disk_folder[PATH_MAX];
    char heap[32], heap_library[PATH_MAX];
};

/* Fills `argv` with runsc, its flags, `command` and the container's name. */
static void build_argv(const char **argv, const struct launch *launch, const char *const *command)
{
    *argv++ = "/runsc";
    argv += runsc_flags(launch->runtime, argv);
    if (!launch->is_first_release) {
        *argv++ = "--in-sandbox-cgroup=v2"; /* which can freeze the workload */
        /* This only leaves root its CAP_NET_RAW. gVisor's own network has raw sockets either way,
         * for any user in a new user namespace. */
        *argv++ = "--net-raw";
        /* Spinning would spend the quota, on the CPU that the awaited thread needs. */
        if (launch->shape.cpus == 1 && runsc_can_stop_spinning(launch->runtime))
            *argv++ = "--" RUNSC_NO_SPINNING;
    }
    while (*command)
        *argv++ = *command++;
    *argv++ = "sandbox";
    *argv = NULL;
}

/* runsc sizes the guest's memory by /proc/meminfo, and its own threads by a cgroup's CPU quota. The
 * real limits are not yet set, so it is shown files that have the sandbox's. It rounds one
 * CPU up to two. */
static void show_size(struct mount_list *list, const struct shape *shape, struct texts *texts)
{
    snprintf(texts->meminfo, sizeof(texts->meminfo), "MemTotal: %" PRIu64 " kB\n",
             shape->workload_bytes / KIB);
    snprintf(texts->cpu_quota, sizeof(texts->cpu_quota), "%" PRIu64 "000\n", shape->cpus);
    mount_list_add(list, JAIL_COVER, "proc/meminfo", texts->meminfo);
    /* It mounts /proc again, which Linux allows only if one is there with nothing covered. */
    mount_list_add(list, JAIL_PROC, "whole-proc", NULL);
    mount_list_add(list, JAIL_FILE, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", texts->cpu_quota);
    mount_list_add(list, JAIL_FILE, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "1000\n");
}

static int configure(struct mount_list *list, struct launch *launch, struct texts *texts,
                     struct error *err)
{
    if (launch->is_first_release) {
        snprintf(texts->config, sizeof(texts->config), "%s}",
                 OCI_CONFIG(FIRST_RELEASE_CAPABILITIES(AS_JSON)));
    } else {
        snprintf(texts->config, sizeof(texts->config), "%s" DISK_CONFIG "}", oci_config,
                 launch->follows_folders ? FOLDERS_CONFIG : "", launch->shape.disk_bytes,
                 launch->shape.inodes);
        int r = disk_folder_create(launch, texts->disk_folder, err);
        if (r < 0)
            return r;
        mount_list_add(list, JAIL_BIND_DISK, "disk", texts->disk_folder);
        show_size(list, &launch->shape, texts);
    }
    mount_list_add(list, JAIL_FILE, "bundle/config.json", texts->config);
    return 0;
}

static int add_heap(struct mount_list *list, const struct launch *launch, bool is_restore,
                    struct texts *texts, struct error *err)
{
    if (launch->heap_fd < 0)
        return 0;
    snprintf(texts->heap, sizeof(texts->heap), "/proc/self/fd/%d", launch->heap_fd);
    mount_list_add(list, JAIL_BIND, "bundle/rootfs" GUEST_HEAP, texts->heap);
    if (is_restore)
        return 0;
    mount_list_add(list, JAIL_BIND, "bundle/rootfs" GUEST_HEAP_LIBRARY, texts->heap_library);
    return helper_path(HEAP_LIBRARY, texts->heap_library, err);
}

static int start(struct jail *jail, struct launch *launch, const char *const *command,
                 struct error *err)
{
    const char *argv[1 + MAX_ARGS] = {"/init"};
    char init[PATH_MAX], sidecars[PATH_MAX];
    struct mount_list list = {0};
    struct texts texts;
    const bool is_restore = str_equal(command[0], "restore");

    mount_list_add(&list, JAIL_EMPTY, "", NULL);
    mount_list_add(&list, JAIL_PROC, "proc", NULL);
    int r = helper_path("cloche-init", init, err);
    if (r < 0)
        return r;
    r = guest_tools_mount(&list, launch, "bundle/rootfs", err);
    if (r < 0)
        return r;
    r = add_heap(&list, launch, is_restore, &texts, err);
    if (r < 0)
        return r;
    r = configure(&list, launch, &texts, err);
    if (r < 0)
        return r;
    mount_list_add(&list, JAIL_BIND, "init", init);
    mount_list_add(&list, JAIL_BIND, "runsc", launch->runtime->program);
    if (runsc_sidecar_dir(launch->runtime, sidecars))
        mount_list_add(&list, JAIL_BIND, "gvisor-bin", sidecars);
    if (is_restore)
        mount_list_add(&list, JAIL_BIND, "snapshot", launch->state_dir);
    mount_list_add(&list, JAIL_DEV, "dev", NULL);
    mount_list_add(&list, JAIL_SCRATCH, "run", NULL);
    mount_list_add(&list, JAIL_EMPTY, "tmp", NULL);
    build_argv(argv + 1, launch, command);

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

    return start(jail, launch, command, err);
}

static int load(struct jail *jail, struct launch *launch, const char *more, struct error *err)
{
    const char *const command[] = {
        "restore", "--detach", "--bundle=/bundle", "--image-path=/snapshot", more, NULL,
    };

    return start(jail, launch, command, err);
}

static int restore(struct jail *jail, struct launch *launch, struct error *err)
{
    return load(jail, launch, NULL, err);
}

/* What was saved is removed once the guest runs. So the whole disk must be back in place by then,
 * or a host that ran out of space meanwhile would lose it. */
static int resume(struct jail *jail, struct launch *launch, struct error *err)
{
    return load(jail, launch, launch->is_first_release ? NULL : "--background=false", err);
}

static int checkpoint(const struct jail *jail, const struct launch *launch, const struct save *save,
                      const char *more, struct error *err)
{
    const char *const command[] = {
        "checkpoint", ("--image-path=" JAIL_RUN_FOLDER), "--compression=none", more, NULL,
    };
    const char *argv[MAX_ARGS];

    build_argv(argv, launch, command);
    return jail_run(
        jail, &(struct jail_command){argv, launch->log_fd, save->folder, save->deadline_ms}, err);
}

static int snapshot(const struct jail *jail, const struct launch *launch, const struct save *save,
                    struct error *err)
{
    return checkpoint(jail, launch, save, NULL, err);
}

static int save_session(const struct jail *jail, const struct launch *launch,
                        const struct save *save, struct error *err)
{
    return checkpoint(jail, launch, save, "--leave-running", err);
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
    digest_add_str(digest, DISK_CONFIG);
    digest_add_str(digest, FOLDERS_CONFIG);
    for (size_t i = 0, count = runsc_flags(runtime, flags); i < count; i++)
        digest_add_str(digest, flags[i]);
    if (digest_add_identity(digest, runtime->program) < 0)
        return err_sys(err, "examine %s", runtime->program);
    if (!runsc_sidecar_dir(runtime, sidecars))
        return 0;
    AUTO_CLOSE int dir = open_dir_at(AT_FDCWD, sidecars);
    return walk_dir(dir, add_sidecar, digest, err);
}

/* The guest enforces the workload's own process limit. This one binds a sentry that has been taken
 * over. A guest process can cost the host a stub, a thread in it for each CPU, and a sentry thread.
 */
static struct cgroup_limits host_limits(struct cgroup_limits limits, const struct launch *launch)
{
    const uint64_t largest_allowed = 4 * MIB;

    (void)launch;
    limits.pids =
        MIN(256 + 8 * limits.pids + 4 * (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), largest_allowed);
    return limits;
}

static struct shape shape(struct cgroup_limits limits)
{
    return (struct shape){.workload_bytes = limits.memory_bytes,
                          .cpus = howmany(limits.cpu_milli, 1000)};
}

static uint64_t runtime_bytes(const struct shape *shape)
{
    return SENTRY_BYTES + MIN(shape->inodes, SENTRY_INODES) * SENTRY_BYTES_PER_INODE;
}

const struct tier tier_gvisor = {
    .name = "gvisor",
    .engine = "runsc",
    .summary = "a separate kernel in user space; for hostile code",
    .automatic = true,
    .shares_folders = true,
    .kernel_name = "runsc-sandbox",
    .shares_heap = true,
    .probe = runsc_probe,
    .boot = boot,
    .host_limits = host_limits,
    .shape = shape,
    .runtime_bytes = runtime_bytes,
    .snapshot = snapshot,
    .restore = restore,
    .boots_sooner = true,
    .save = save_session,
    .resume = resume,
    .explain_folders = runsc_words_explain,
    .companions = runsc_sidecar_dir,
    .fingerprint = fingerprint,
};
