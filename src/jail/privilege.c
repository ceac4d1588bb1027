#include "jail/privilege.h"

#include "base/io.h"
#include "base/process.h"
#include "jail/ids.h"
#include "jail/landlock_abi.h"
#include "jail/mounts.h"
#include "jail/rootless.h"
#include "jail/seccomp.h"

#include <assert.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MAX_SYSTEM_PATHS 6
#define MAX_PATHS (PRIVILEGE_MAX_PATHS + MAX_SYSTEM_PATHS)
#define FD_NAME_BYTES 32

static_assert(MAX_PATHS + 2 <= JAIL_MAX_MOUNTS,
              "each path is a mount, and so are the root and /dev");

struct drop {
    const struct privilege_spec *spec;
    struct privilege_path paths[MAX_PATHS];
    size_t path_count;
    char resolver_folder[PATH_MAX];
    uid_t id;
    uint64_t held; /* the capabilities that the caller came with */
    int ruleset_fd;
};

#ifdef __SANITIZE_ADDRESS__
/* The check for leaks at exit needs ptrace() and /proc, which a confined process lacks. */
static bool has_dropped;

int __lsan_is_turned_off(void); /* NOLINT(*-reserved-identifier,cert-dcl*) */
int __lsan_is_turned_off(void)  /* NOLINT(*-reserved-identifier,cert-dcl*) */
{
    return has_dropped;
}
#endif

const struct privilege_spec privilege_only_descriptors = {
    .forgets_environment = true,
    .seccomp = &seccomp_streams,
};

uid_t privilege_id(enum privilege_user user)
{
    if (user == PRIVILEGE_CALLER || geteuid() != 0)
        return geteuid();
    return (rootless_is_active() ? SERVICE_FIRST_ROOTLESS_ID : SERVICE_FIRST_ID) + user;
}

int privilege_landlock_version(void)
{
    return MAX(landlock_version(), 0);
}

/* A path that an earlier one already gives is left out, since it could not be mounted over a link
 * in that one. */
static void add_path(struct drop *drop, struct privilege_path entry)
{
    for (size_t i = 0; entry.path && !entry.at && i < drop->path_count; i++) {
        const struct privilege_path *earlier = &drop->paths[i];
        if (earlier->path && !earlier->at && earlier->access == PRIVILEGE_READ &&
            entry.access == PRIVILEGE_READ && path_is_within(entry.path, earlier->path))
            return;
    }
    drop->paths[drop->path_count++] = entry;
}

static void add_system_paths(struct drop *drop)
{
    static const char *const folders[] = {"/usr", "/lib", "/lib64", "/etc"};

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        if (access(folders[i], F_OK) == 0)
            add_path(drop, (struct privilege_path){PRIVILEGE_READ, .path = folders[i]});
    }
    /* This is often a link into /run. Take its folder, since a new file replaces it at times. */
    if (!realpath("/etc/resolv.conf", drop->resolver_folder))
        return;
    char *slash = strrchr(drop->resolver_folder, '/');
    if (slash > drop->resolver_folder + strlen("/run"))
        *slash = '\0';
    add_path(drop, (struct privilege_path){PRIVILEGE_READ, .path = drop->resolver_folder});
}

static int take_stock(struct drop *drop, struct error *err)
{
    const struct privilege_spec *spec = drop->spec;

    assert(spec->seccomp && spec->path_count <= PRIVILEGE_MAX_PATHS);
    assert(spec->user == PRIVILEGE_CALLER ? !spec->reads_system || spec->makes_do
                                          : !spec->capabilities);
    if (process_capabilities(&drop->held) < 0)
        return err_sys(err, "read the capabilities");
    drop->id = privilege_id(spec->user);
    if (spec->reads_system)
        add_system_paths(drop);
    for (size_t i = 0; i < spec->path_count; i++)
        add_path(drop, spec->paths[i]);
    if (spec->links_files && landlock_version() > 0)
        add_path(drop, (struct privilege_path){PRIVILEGE_READ, .path = "/proc/self/fd"});
    return 0;
}

/* Without CAP_SYS_ADMIN, that takes a user namespace, in which the caller keeps its ids. */
static int unshare_mounts(const struct drop *drop, struct error *err)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();

    if (drop->held >> CAP_SYS_ADMIN & 1)
        return unshare(CLONE_NEWNS) < 0 ? err_sys(err, "create a mount namespace") : 0;
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return err_sys(err, "create a user namespace ('cloche doctor' says how to allow that)");
    if (write_text_at(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
        write_text_at(AT_FDCWD, "/proc/self/uid_map", "%u %u 1", uid, uid) < 0 ||
        write_text_at(AT_FDCWD, "/proc/self/gid_map", "%u %u 1", gid, gid) < 0)
        return err_sys(err, "map the user's ids ('cloche doctor' says how to allow that)");
    return 0;
}

/* Makes `fd` stand for the folder at `path`. With `must_match`, that must be the same folder. */
static int reopen_folder(int fd, const char *path, bool must_match, struct error *err)
{
    AUTO_CLOSE int fresh = open(path, O_DIRECTORY | O_CLOEXEC | (fcntl(fd, F_GETFL) & O_PATH));
    struct stat before, after;

    if (fresh < 0 || fstat(fd, &before) < 0 || fstat(fresh, &after) < 0)
        return err_sys(err, "open %s", path);
    if (must_match && (before.st_dev != after.st_dev || before.st_ino != after.st_ino))
        return err_set(err, -ESTALE, "%s has been replaced by another folder", path);
    return dup3(fresh, fd, O_CLOEXEC) < 0 ? err_sys(err, "replace a descriptor") : 0;
}

/* A descriptor stays in the mount namespace where it was opened, and only a mount of our own
 * namespace can be copied. */
static int bring_folder_along(int fd, const char *link, struct error *err)
{
    char path[PATH_MAX] = {0};

    if (readlink(link, path, sizeof(path) - 1) < 0)
        return err_sys(err, "read %s", link);
    return reopen_folder(fd, access(path, F_OK) == 0 ? path : ".", true, err);
}

/* The caller may have reached a folder that it cannot name, from a working folder whose parents are
 * closed to it. Unlike a descriptor, the working folder moves along into a new namespace. */
static int stand_in_first_folder(const struct drop *drop, struct error *err)
{
    for (size_t i = 0; i < drop->path_count; i++) {
        if (!drop->paths[i].path)
            return fchdir(drop->paths[i].fd) < 0 ? err_sys(err, "enter a folder") : 0;
    }
    return 0;
}

static bool lists_fd(const struct drop *drop, int fd)
{
    for (size_t i = 0; i < drop->path_count; i++) {
        if (!drop->paths[i].path && drop->paths[i].fd == fd)
            return true;
    }
    return false;
}

/* In the new root: leaves no descriptor that leads to the old one. */
static int reopen_folders(const struct drop *drop, DIR *open_fds, struct error *err)
{
    for (const struct dirent *entry; (entry = readdir(open_fds));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        char path[FD_NAME_BYTES] = "/";
        struct stat info;

        if (entry->d_name[0] == '.' || fd == dirfd(open_fds) || fstat(fd, &info) < 0 ||
            !S_ISDIR(info.st_mode))
            continue;
        bool is_listed = lists_fd(drop, fd);
        if (is_listed)
            snprintf(path, sizeof(path), "/.fd/%d", fd);
        int r = reopen_folder(fd, path, is_listed, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int switch_root(const struct drop *drop, struct error *err)
{
    struct jail_mount mounts[2 + MAX_PATHS] = {{JAIL_EMPTY, "", NULL, -1}};
    char sources[MAX_PATHS][FD_NAME_BYTES], targets[MAX_PATHS][FD_NAME_BYTES];
    AUTO(mounts_done) struct mount_plan plan = {0};

    for (size_t i = 0; i < drop->path_count; i++) {
        const struct privilege_path *entry = &drop->paths[i];
        enum jail_mount_kind kind =
            entry->access == PRIVILEGE_WRITE ? JAIL_BIND_WRITE_TREE : JAIL_BIND_TREE;
        if (entry->path) {
            mounts[1 + i] =
                (struct jail_mount){kind, (entry->at ?: entry->path) + 1, entry->path, -1};
            continue;
        }
        snprintf(sources[i], sizeof(sources[i]), "/proc/self/fd/%d", entry->fd);
        snprintf(targets[i], sizeof(targets[i]), ".fd/%d", entry->fd);
        mounts[1 + i] = (struct jail_mount){kind, targets[i], sources[i], -1};
        int r = bring_folder_along(entry->fd, sources[i], err);
        if (r < 0)
            return r;
    }
    size_t count = 1 + drop->path_count;
    if (drop->spec->has_devices)
        mounts[count++] = (struct jail_mount){JAIL_DEV, "dev", NULL, -1};
    int r = mounts_prepare(&plan, mounts, count, err);
    if (r < 0)
        return r;
    /* The folders above each path must be open to the user that we become. */
    mode_t mask = umask(022);
    r = mounts_enter(&plan, err);
    umask(mask);
    return r;
}

static int enter_own_root(struct drop *drop, struct error *err)
{
    if (!drop->spec->has_own_root)
        return 0;
    int r = stand_in_first_folder(drop, err);
    if (r < 0)
        return r;
    r = unshare_mounts(drop, err);
    if (r < 0)
        return r;
    DIR *open_fds = opendir("/proc/self/fd");
    if (!open_fds)
        return err_sys(err, "list the descriptors");
    r = switch_root(drop, err);
    if (r == 0)
        r = reopen_folders(drop, open_fds, err);
    closedir(open_fds);
    return r;
}

static int add_rule(int ruleset_fd, const struct privilege_path *entry, uint64_t handled,
                    struct error *err)
{
    const uint64_t read = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    const uint64_t of_files =
        LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_WRITE_CONTENTS;
    AUTO_CLOSE int opened = entry->path ? open(entry->at ?: entry->path, O_PATH | O_CLOEXEC) : -1;
    int fd = entry->path ? opened : entry->fd;
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return err_sys(err, "open %s", entry->path ?: "a folder");
    uint64_t access =
        read | (entry->access == PRIVILEGE_WRITE ? LANDLOCK_CHANGE : LANDLOCK_ACCESS_FS_EXECUTE);
    if (!S_ISDIR(info.st_mode))
        access &= of_files;
    if (landlock_allow(ruleset_fd, fd, access & handled) < 0)
        return err_sys(err, "add %s to the Landlock ruleset", entry->path ?: "a folder");
    return 0;
}

/* Before the change of user, who might not be allowed to look the paths up. */
static int prepare_landlock(struct drop *drop, struct error *err)
{
    static const struct privilege_path devices[] = {{PRIVILEGE_WRITE, .path = "/dev/null"},
                                                    {PRIVILEGE_READ, .path = "/dev/urandom"}};
    int version = landlock_version();

    if (version <= 0)
        return version < 0 ? err_sys(err, "ask for Landlock's version") : 0;
    uint64_t handled = landlock_known(
        version, LANDLOCK_CHANGE | LANDLOCK_MAKE_DEVICE | LANDLOCK_ACCESS_FS_READ_FILE |
                     LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE);
    drop->ruleset_fd = landlock_create(version, handled);
    if (drop->ruleset_fd < 0)
        return err_sys(err, "create a Landlock ruleset");
    for (size_t i = 0; i < drop->path_count; i++) {
        int r = add_rule(drop->ruleset_fd, &drop->paths[i], handled, err);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; drop->spec->has_devices && i < ARRAY_LEN(devices); i++) {
        int r = add_rule(drop->ruleset_fd, &devices[i], handled, err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Without CAP_SETPCAP the set cannot be changed, and no_new_privs does the same job. */
static int narrow_bounding_set(struct drop *drop, struct error *err)
{
    if (drop->held >> CAP_SETPCAP & 1 && process_bound_privileges(drop->spec->capabilities) < 0)
        return err_sys(err, "narrow the bounding set");
    return 0;
}

static int change_user(struct drop *drop, struct error *err)
{
    uid_t id = drop->id;
    pid_t parent = getppid();
    int death_signal = 0;

    if (drop->spec->user == PRIVILEGE_CALLER || id == geteuid())
        return 0;
    prctl(PR_GET_PDEATHSIG, &death_signal);
    if (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0)
        return err_sys(err, "become user %u", id);
    /* The change has cleared the signal, and the parent may have died meanwhile. */
    if (death_signal && (prctl(PR_SET_PDEATHSIG, death_signal) < 0 || getppid() != parent))
        return err_set(err, -ESRCH, "the parent process has gone");
    return 0;
}

static int drop_capabilities(struct drop *drop, struct error *err)
{
    uint64_t kept = drop->spec->capabilities & drop->held;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = (uint32_t)kept, .permitted = (uint32_t)kept},
        {.effective = (uint32_t)(kept >> 32), .permitted = (uint32_t)(kept >> 32)},
    };

    if (syscall(SYS_capset, &header, sets) < 0)
        return err_sys(err, "drop the capabilities");
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? err_sys(err, "set no_new_privs") : 0;
}

static int enforce_landlock(struct drop *drop, struct error *err)
{
    if (drop->ruleset_fd >= 0 && syscall(SYS_landlock_restrict_self, drop->ruleset_fd, 0) < 0)
        return err_sys(err, "enforce the Landlock ruleset");
    return 0;
}

static int load_filter(struct drop *drop, struct error *err)
{
    const struct sock_fprog *compiled = drop->spec->seccomp;
    AUTO_FREE struct sock_filter *steps = calloc(compiled->len, sizeof(*steps));
    uint32_t pid = (uint32_t)getpid();

    if (!steps)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < compiled->len; i++) {
        steps[i] = compiled->filter[i];
        if (steps[i].k == SECCOMP_OWN_PID)
            steps[i].k = pid;
    }
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){compiled->len, steps}) < 0)
        return err_sys(err, "load the seccomp filter");
    return 0;
}

static void forget_environment(void)
{
    for (char **variable = environ; variable && *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    clearenv();
}

static int take_stages(const struct privilege_spec *spec, struct error *err)
{
    static int (*const stages[])(struct drop *, struct error *) = {
        take_stock,  enter_own_root,    prepare_landlock, narrow_bounding_set,
        change_user, drop_capabilities, enforce_landlock, load_filter,
    };
    struct drop drop = {.spec = spec, .ruleset_fd = -1};
    int r = 0;

#ifdef __SANITIZE_ADDRESS__
    has_dropped = true;
#endif
    if (spec->forgets_environment)
        forget_environment();
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(stages); i++)
        r = stages[i](&drop, err);
    close_fd(&drop.ruleset_fd);
    return r < 0 ? err_wrap(err, r, "give up privileges") : 0;
}

bool privilege_can_drop(const struct privilege_spec *spec)
{
    struct error ignored;
    int status = 0;

    pid_t pid = fork();
    if (pid == 0)
        _exit(take_stages(spec, &ignored) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    /* In doubt it can, so that a shortage of processes is no way to a weaker confinement. */
    return pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || status == 0;
}

int privilege_drop(const struct privilege_spec *spec, struct error *err)
{
    struct privilege_spec possible = *spec;

    /* A trial, because a user namespace that cannot be completed cannot be left either. */
    if (spec->makes_do && spec->has_own_root && !privilege_can_drop(spec)) {
        possible.has_own_root = false;
        possible.user = PRIVILEGE_CALLER;
    }
    return take_stages(&possible, err);
}
