#include "tiers/runsc.h"

#include "base/cache.h"
#include "base/io.h"
#include "base/process.h"
#include "jail/seccomp.h"
#include "tiers/host_program.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define HELP_TOPIC "runsc-help-v1"
#define HELP_MAX_BYTES MIB
#define HELP_TIMEOUT_MS 60000
#define INSTALL_HINT "scripts/install-gvisor installs a current one"
/* Older releases lack security fixes, and much that a sandbox's disk and memory limit rely on. */
#define OLDEST_RELEASE 20261001UL
/* How scripts/install-gvisor marks its build, which passes a limit on inodes to the disk. */
#define COUNTS_INODES "+inodes"

/* A runsc that is accepted has all of these. One in a runtime copy may be older, and gets those
 * that its help lists, as it did when it saved its sandboxes. */
static const struct {
    const char *name, *setting;
} newer_flags[] = {
    /* For sudo, inside the guest. */
    {"\n  -allow-suid", "--allow-suid=true"},
    {"\n  -host-settings", "--host-settings=ignore"},
    /* The jail's network namespace is empty already. */
    {"\n  -gofer-network-namespace", "--gofer-network-namespace=host"},
};

/* A runtime's features are a bit for each of those, and this one. */
#define CAN_STOP_SPINNING (1U << ARRAY_LEN(newer_flags))

static int locate(char program[PATH_MAX], struct error *err)
{
    const char *chosen = getenv("CLOCHE_RUNSC");
    char candidate[PATH_MAX];

    if (chosen && *chosen) {
        if (access(chosen, X_OK) < 0 || !realpath(chosen, program))
            return err_sys(err, "CLOCHE_RUNSC must be the path of runsc, but is %s", chosen);
        return 0;
    }
    if (helper_path("runsc", candidate, err) == 0 && realpath(candidate, program))
        return 0;
    for (const char *dirs = getenv("PATH"); dirs && *dirs;) {
        size_t len = strcspn(dirs, ":");
        if (*dirs == '/' && path_format(candidate, "%.*s/runsc", (int)len, dirs) == 0 &&
            access(candidate, X_OK) == 0 && realpath(candidate, program))
            return 0;
        dirs += len + (dirs[len] == ':');
    }
    return err_set(err, -ENOENT, "runsc was not found; " INSTALL_HINT);
}

static int ask_directly(const char *program, const char *question, int fd, struct error *err)
{
    const char *const argv[] = {program, question, NULL};
    pid_t pid;

    int r = process_start(argv, (const int[]){-1, fd, fd}, 0, &pid, err);
    if (r < 0)
        return r;
    return process_finish(pid, program, err);
}

/* A runtime copy may have come from a cluster's store, so it never runs outside a jail. */
static int ask_in_jail(const char *program, const char *question, int fd, struct error *err)
{
    AUTO(jail_destroy) struct jail jail = {-1};
    struct mount_list list = {0};
    siginfo_t end = {0};

    host_program_mount(&list);
    mount_list_add(&list, JAIL_BIND, "runsc", program);
    mount_list_add(&list, JAIL_PROC_MASKED, "proc", NULL);
    const struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .argv = (const char *const[]){"/runsc", question, NULL},
        .channel_fd = fd,
        .log_fd = fd,
        .seccomp = &seccomp_container,
    };
    int r = jail_start(&jail, &spec, err);
    if (r < 0)
        return r;
    if (!jail_wait(&jail, HELP_TIMEOUT_MS))
        return err_set(err, -ETIMEDOUT, "%s does not answer", program);
    if (waitid(P_PIDFD, (id_t)jail.pidfd, &end, WEXITED | WNOWAIT) < 0)
        return err_sys(err, "wait for %s", program);
    if (end.si_code != CLD_EXITED || end.si_status != 0)
        return err_set(err, -EIO, "%s failed with status %d", program, end.si_status);
    return 0;
}

static int ask_for_help(const struct runtime *runtime, struct buffer *help, struct error *err)
{
    static const char *const questions[] = {"--version", "flags"};
    AUTO_CLOSE int fd = memfd_create("help", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, HELP_MAX_BYTES) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return err_sys(err, "create a buffer");
    for (size_t i = 0; i < ARRAY_LEN(questions); i++) {
        int r = *runtime->tools_dir ? ask_in_jail(runtime->program, questions[i], fd, err)
                                    : ask_directly(runtime->program, questions[i], fd, err);
        if (r < 0)
            return err_wrap(err, r, "runsc does not work (" INSTALL_HINT ")");
    }
    if (ftruncate(fd, lseek(fd, 0, SEEK_CUR)) < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
        read_all(fd, help, HELP_MAX_BYTES) < 0)
        return err_sys(err, "read runsc's help");
    return 0;
}

/* Asking takes as long as a restore, so the answer is kept for as long as the file is the same. */
static int load_help(const struct home *home, const struct runtime *runtime, struct buffer *help,
                     struct error *err)
{
    struct digest digest;

    digest_init(&digest);
    if (digest_add_identity(&digest, runtime->program) < 0)
        return err_sys(err, "examine %s", runtime->program);
    struct digest_hex key = digest_finish(&digest);

    if (!cache_load(home, HELP_TOPIC, &key, help)) {
        int r = ask_for_help(runtime, help, err);
        if (r < 0)
            return r;
        cache_store(home, HELP_TOPIC, &key, help);
    }
    buffer_put(help, "", 1);
    return help->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static int check_age(struct runtime *runtime, const char *help, struct error *err)
{
    /* A build from source has no date, so its flags must tell. */
    const char *date = strstr(runtime->version, "20");

    if ((date && strtoul(date, NULL, 10) < OLDEST_RELEASE) ||
        !strstr(help, "\n  -in-sandbox-cgroup"))
        return err_set(err, -ENOTSUP,
                       "%s is of version %s, and Cloche needs release %lu or later; " INSTALL_HINT,
                       runtime->program, runtime->version, OLDEST_RELEASE);
    if (!strstr(runtime->version, COUNTS_INODES))
        snprintf(runtime->warning, sizeof(runtime->warning),
                 "runsc %s may not count a disk's inodes, so that very many files end as out of "
                 "memory and not as a full disk; scripts/install-gvisor builds one that does",
                 runtime->version);
    return 0;
}

int runsc_probe(const struct home *home, struct runtime *runtime, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = *runtime->tools_dir ? 0 : locate(runtime->program, err);
    if (r < 0)
        return r;
    r = load_help(home, runtime, &text, err);
    if (r < 0)
        return r;

    const char *help = (const char *)text.data;
    if (!help || sscanf(help, "runsc version %63s", runtime->version) != 1)
        return err_set(err, -EINVAL, "%s is not runsc; " INSTALL_HINT, runtime->program);
    for (size_t i = 0; i < ARRAY_LEN(newer_flags); i++)
        runtime->features |= strstr(help, newer_flags[i].name) ? 1U << i : 0;
    runtime->features |= strstr(help, "\n  -" RUNSC_NO_SPINNING) ? CAN_STOP_SPINNING : 0;
    return *runtime->tools_dir ? 0 : check_age(runtime, help, err);
}

bool runsc_sidecar_dir(const struct runtime *runtime, char path[PATH_MAX])
{
    int dir_len = (int)(strrchr(runtime->program, '/') - runtime->program);

    return path_format(path, "%.*s/gvisor-bin", dir_len, runtime->program) == 0 &&
           access(path, X_OK) == 0;
}

bool runsc_can_stop_spinning(const struct runtime *runtime)
{
    return runtime->features & CAN_STOP_SPINNING;
}

size_t runsc_flags(const struct runtime *runtime, const char *flags[RUNSC_MAX_FLAGS])
{
    size_t count = 0;

    flags[count++] = "--root=/run";
    flags[count++] = "--network=none";
    flags[count++] = "--ignore-cgroups";   /* it is in ours already */
    flags[count++] = "--platform=systrap"; /* it needs no KVM */
    /* The sentry gets no access to the host's file system, and a tighter seccomp filter. */
    flags[count++] = "--directfs=false";
    flags[count++] = "--overlay2=none";
    for (size_t i = 0; i < ARRAY_LEN(newer_flags); i++) {
        if (runtime->features >> i & 1)
            flags[count++] = newer_flags[i].setting;
    }
    return count;
}
