#include "jail/cgroup_host.h"

#include "base/io.h"
#include "jail/outer_container.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#define OWN_LEAF "cloche.host"
#define MOVE_ATTEMPTS 100 /* a process may fork while the others are being moved */
#define USER_FIX                                                                                \
    "; for an ordinary user, run: sudo mkdir -p /etc/systemd/system/user@.service.d && printf " \
    "'[Service]\\nDelegate=cpu memory pids\\n' | sudo tee "                                     \
    "/etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload, "       \
    "and log in again"

static const char *const controller_names[CGROUP_CONTROLLERS] = {"memory", "cpu", "pids"};

static bool has_word(const char *list, const char *separators, const char *word)
{
    while (*list) {
        size_t len = strcspn(list, separators);
        if (len == strlen(word) && strncmp(list, word, len) == 0)
            return true;
        list += len + (list[len] != '\0');
    }
    return false;
}

/* Our place in each version 1 hierarchy, and last in the unified one. Empty where there is none. */
struct membership {
    char paths[CGROUP_CONTROLLERS + 1][PATH_MAX];
};

static int read_membership(struct membership *own, struct error *err)
{
    AUTO_FCLOSE FILE *file = fopen("/proc/self/cgroup", "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    if (!file)
        return err_sys(err, "read /proc/self/cgroup");
    for (size_t i = 0; i <= CGROUP_CONTROLLERS; i++)
        own->paths[i][0] = '\0';
    while (getline(&line, &size, file) > 0) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *path = strsep(&rest, "\n");
        for (size_t i = 0; path && i <= CGROUP_CONTROLLERS; i++) {
            if (i < CGROUP_CONTROLLERS ? has_word(controllers, ",", controller_names[i])
                                       : *controllers == '\0')
                path_format(own->paths[i], "%s", path);
        }
    }
    return 0;
}

/* A mount may show only a part of its hierarchy: the part at `mount_root`. */
static int open_in_mount(const char *mount_point, const char *mount_root, const char *path)
{
    size_t skip = str_equal(mount_root, "/") ? 0 : strlen(mount_root);
    char full[PATH_MAX];

    errno = ENOENT;
    if (strncmp(path, mount_root, skip) != 0 || (path[skip] != '/' && path[skip] != '\0') ||
        path_format(full, "%s%s", mount_point, path + skip) < 0)
        return -1;
    return open_dir_at(AT_FDCWD, full);
}

static int open_own(struct cgroup_host *host, const struct membership *own, struct error *err)
{
    AUTO_FCLOSE FILE *file = fopen("/proc/self/mountinfo", "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    if (!file)
        return err_sys(err, "read /proc/self/mountinfo");
    while (getline(&line, &size, file) > 0) {
        const char *tail = strstr(line, " - cgroup");
        char root[1024], point[1024], type[16], options[256];
        if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", root, point) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
            bool serves =
                host->v2 ? str_equal(type, "cgroup2") : has_word(options, ",", controller_names[i]);
            if (!serves || host->fds[i] >= 0)
                continue;
            host->fds[i] =
                open_in_mount(point, root, own->paths[host->v2 ? CGROUP_CONTROLLERS : i]);
            if (host->fds[i] < 0 && is_shortage(errno))
                return err_sys(err, "open our own cgroup");
        }
    }
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        if (host->fds[i] < 0)
            return err_set(err, -ENOTSUP,
                           "the %s cgroup controller is not mounted; mount the memory, cpu and "
                           "pids controllers, all as version 1 or all as version 2",
                           controller_names[i]);
    }
    return 0;
}

/* Returns the name of a controller that `file` does not list, or NULL. */
static const char *missing_controller(int dir_fd, const char *file)
{
    char list[256];

    read_text_at(dir_fd, file, list, sizeof(list));
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        if (!has_word(list, " \n", controller_names[i]))
            return controller_names[i];
    }
    return NULL;
}

/* systemd names a cgroup after its unit, and marks it if it is delegated. Old versions write only
 * the "trusted" mark, and an unprivileged systemd can write only the "user" one. */
static bool is_undelegated_unit(int dir_fd, const char *path)
{
    const char *suffix = strrchr(path, '.');

    /* Nomad names its cgroups as systemd would. Scopes of our own are better even so, where they
     * can be had: Nomad restarts a task into the same cgroup, which fails once that has limited
     * children. */
    if (str_starts(path, "/nomad.slice/") && access("/run/systemd/system", F_OK) < 0)
        return false;
    return suffix && !str_starts(basename(path), CGROUP_SCOPE_PREFIX) &&
           (str_equal(suffix, ".service") || str_equal(suffix, ".scope")) &&
           fgetxattr(dir_fd, "trusted.delegate", NULL, 0) < 0 &&
           fgetxattr(dir_fd, "user.delegate", NULL, 0) < 0;
}

static bool lists_process(int dir_fd, const char *file, const char *pid)
{
    AUTO_CLOSE int fd = openat(dir_fd, file, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer list = {0};

    return fd >= 0 && read_all(fd, &list, MIB) >= 0 &&
           has_word(buffer_text(&list) ?: "", "\n", pid);
}

/* The cgroup of a container's first process was made for that container alone. Its runtime puts a
 * process that it starts later beside the first one, wherever that has gone. */
static bool is_containers_own(int dir_fd)
{
    return outer_container_is_present() && (lists_process(dir_fd, "cgroup.procs", "1") ||
                                            lists_process(dir_fd, OWN_LEAF "/cgroup.procs", "1"));
}

static int move_into_leaf(int dir_fd, struct error *err)
{
    char members[4096], only_us[32];

    read_text_at(dir_fd, "cgroup.procs", members, sizeof(members));
    snprintf(only_us, sizeof(only_us), "%d\n", getpid());
    if (*members && !str_equal(members, only_us) && !is_containers_own(dir_fd))
        return err_set(err, -EBUSY,
                       "this cgroup holds other processes, so it cannot have limited children; "
                       "move them to a child cgroup named " OWN_LEAF
                       ", or start cloche in a cgroup of its own");
    if (mkdirat(dir_fd, OWN_LEAF, 0755) < 0 && errno != EEXIST)
        return err_sys(err, "create the cgroup " OWN_LEAF);
    for (int attempt = 0; *members && attempt < MOVE_ATTEMPTS; attempt++) {
        /* Whole lines alone, since a long list is cut. */
        for (char *rest = members, *pid; (pid = strsep(&rest, "\n")) && rest;) {
            if (write_text_at(dir_fd, OWN_LEAF "/cgroup.procs", "%s", pid) < 0 && errno != ESRCH)
                return err_sys(err, "move into the cgroup " OWN_LEAF);
        }
        read_text_at(dir_fd, "cgroup.procs", members, sizeof(members));
    }
    return 0;
}

static int enable_controllers(int dir_fd, const char *path, struct error *err)
{
    /* Enabling them would work, until systemd's next reload took every sandbox's limits away. */
    if (is_undelegated_unit(dir_fd, path))
        return err_set(err, -EBUSY,
                       "systemd has not delegated this cgroup; start cloche in a unit with "
                       "Delegate=yes, or in a login session, where it gets one by itself");
    if (!missing_controller(dir_fd, "cgroup.subtree_control"))
        return 0;
    const char *missing = missing_controller(dir_fd, "cgroup.controllers");
    if (missing)
        return err_set(err, -EBUSY,
                       "this cgroup has not been given the %s controller; start cloche in one that "
                       "has, such as a systemd unit with Delegate=yes%s",
                       missing, strstr(path, "/user@") ? USER_FIX : "");

    /* The root of the hierarchy, which has no type, is exempt from the rule. */
    int r = faccessat(dir_fd, "cgroup.type", F_OK, 0) == 0 ? move_into_leaf(dir_fd, err) : 0;
    if (r < 0)
        return r;
    if (write_text_at(dir_fd, "cgroup.subtree_control", "+memory +cpu +pids") < 0)
        return err_sys(err, "enable the cgroup controllers");
    return 0;
}

int cgroup_host_open(struct cgroup_host *host, struct error *err)
{
    struct membership own;

    *host = (struct cgroup_host){.fds = {-1, -1, -1}};
    int r = read_membership(&own, err);
    if (r < 0)
        return r;

    host->v2 = own.paths[CGROUP_MEMORY][0] == '\0';
    char *leaf = strrchr(own.paths[CGROUP_CONTROLLERS], '/');
    if (leaf && str_equal(leaf + 1, OWN_LEAF))
        *leaf = '\0';

    r = open_own(host, &own, err);
    if (r < 0 || !host->v2)
        return r;
    return enable_controllers(host->fds[0], own.paths[CGROUP_CONTROLLERS], err);
}

void cgroup_host_close(struct cgroup_host *host)
{
    close_fds(host->fds, CGROUP_CONTROLLERS);
}
