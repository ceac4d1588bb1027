#include "run/patch_git.h"

#include "base/io.h"
#include "base/process.h"
#include "base/walk.h"
#include "client/remote_server.h"
#include "jail/privilege.h"
#include "jail/seccomp.h"
#include "tiers/host_program.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define OUTPUT_FD 3
#define GIT_TIMEOUT_MS (10 * 60 * 1000)

/* The guest has left out what .gitignore names. */
static const char script[] =
    "set -e; cd \"$2\"; export GIT_DIR=\"$2/git\"\n"
    "mkdir git git/info git/objects git/refs\n"
    "echo 'ref: refs/heads/main' >git/HEAD\n"
    "printf '[core]\\nfileMode\\nlooseCompression=0\\n' >git/config\n"
    "echo '* -text -ident -filter -working-tree-encoding !diff' >git/info/attributes\n"
    "cd old; git --work-tree=. add --all --force; old=$(git write-tree)\n"
    "cd \"$2/new/$1\"; git --work-tree=. add --all --force; new=$(git write-tree)\n"
    "exec git diff-tree --patch --binary --find-renames \"$old\" \"$new\" >&3";

static const char *const variables[] = {"PATH=/usr/local/bin:/usr/bin", "GIT_CONFIG_NOSYSTEM=1",
                                        "GIT_ATTR_NOSYSTEM=1", NULL};

#define GIT_ARGV(patch, work)                                                                   \
    ((const char *const[]){"/usr/bin/env", "sh", "-c", script, "sh", (patch)->root->name, work, \
                           NULL})

/* A confined process wrote the tree, and may still be changing it. No link is followed. */
static int give_to_jail(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    if (fchownat(entry->dir_fd, entry->name, JAIL_FIRST_ID, JAIL_FIRST_ID, AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "give %s to the jail", entry->path);
    return 0;
}

static int compare_in_jail(const struct patch *patch, struct error *err)
{
    struct mount_list list = {0};
    int status;

    int r = walk_tree(patch->scratch.fd, "", give_to_jail, NULL, err);
    if (r < 0)
        return r;
    host_program_mount(&list);
    mount_list_add(&list, JAIL_BIND_WRITE, "work", patch->work);
    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .argv = GIT_ARGV(patch, "/work"),
        .env = variables,
        .more_fds = &patch->made_fd,
        .more_fd_count = 1,
        .seccomp = &seccomp_container,
    };
    return jail_complete(&spec, GIT_TIMEOUT_MS, &status, err);
}

struct confinement {
    struct privilege_path paths[5];
    struct privilege_spec spec;
};

static void plan_confinement(const struct patch *patch, struct confinement *plan)
{
    static const char *const system[] = {"/usr", "/lib", "/lib64", "/etc/ld.so.cache"};
    size_t count = 0;

    for (size_t i = 0; i < ARRAY_LEN(system); i++) {
        if (access(system[i], F_OK) == 0)
            plan->paths[count++] = (struct privilege_path){PRIVILEGE_READ, .path = system[i]};
    }
    plan->paths[count++] = (struct privilege_path){PRIVILEGE_WRITE, .path = patch->work};
    plan->spec = (struct privilege_spec){
        .has_own_root = true,
        .has_devices = true,
        .paths = plan->paths,
        .path_count = count,
        .forgets_environment = true,
        .seccomp = &seccomp_git,
        /* The filter allows no call on a file that Landlock does not cover. */
        .makes_do = privilege_landlock_version() > 0,
    };
}

static int become_git(const struct patch *patch, int log_fd, struct error *err)
{
    /* If the deputy dies, only the shell goes with it. */
    const struct rlimit time = {GIT_TIMEOUT_MS / 1000, GIT_TIMEOUT_MS / 1000};
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    struct confinement plan;

    process_reset_signals();
    if (dup2(log_fd, STDERR_FILENO) < 0 || dup2(log_fd, STDOUT_FILENO) < 0 ||
        dup2(null, STDIN_FILENO) < 0 || dup2(patch->made_fd, OUTPUT_FD) < 0 ||
        fcntl(OUTPUT_FD, F_SETFD, 0) < 0 || setsid() < 0 || setrlimit(RLIMIT_CPU, &time) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return err_sys(err, "prepare its process");
    take_fd(&null);
    closefrom(OUTPUT_FD + 1);
    plan_confinement(patch, &plan);
    int r = privilege_drop(&plan.spec, err);
    if (r < 0)
        return r;
    const char *const *argv = GIT_ARGV(patch, patch->work);
    execve(argv[0], (char *const *)argv, (char *const *)variables);
    return err_sys(err, "run %s", argv[0]);
}

static int compare_confined(const struct patch *patch, struct error *err)
{
    struct helper git = {.reason_fd = memfd_create("reason", MFD_CLOEXEC)};

    git.pid = git.reason_fd < 0 ? -1 : fork();
    if (git.pid < 0) {
        close_fd(&git.reason_fd);
        return err_sys(err, "start it");
    }
    if (git.pid == 0) {
        become_git(patch, git.reason_fd, err);
        write_all(STDERR_FILENO, err->text, strlen(err->text));
        _exit(EXIT_FAILURE);
    }
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, git.pid, 0);
    if (pidfd >= 0) {
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, GIT_TIMEOUT_MS));
        kill(-git.pid, SIGKILL); /* none of its processes can leave the group */
    }
    return helper_finish(&git, "it", err);
}

int patch_git_check(const struct patch *patch, struct error *err)
{
    struct confinement plan;
    char path[PATH_MAX];

    int r = host_program_find("git", "git", path, err);
    if (r < 0 || !remote_is_on())
        return r;
    plan_confinement(patch, &plan);
    if (!plan.spec.makes_do && !privilege_can_drop(&plan.spec))
        return err_set(
            err, -ENOTSUP,
            "git must be confined to read a sandbox's files, and this host has neither "
            "Landlock (Linux 5.13) nor user namespaces; allow one of those, or use --out");
    return 0;
}

int patch_git_compare(const struct patch *patch, struct error *err)
{
    int r = remote_is_on() ? compare_confined(patch, err) : compare_in_jail(patch, err);

    return r < 0 ? err_wrap(err, -EIO, "git") : 0;
}
