/* An image is hostile, so no mount here goes by path. Each target is opened beneath the new root
 * with symbolic links refused, and the mount is attached to that descriptor. */
#include "jail/mounts.h"

#include "base/io.h"
#include "jail/ids.h"
#include "jail/userns.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
/* Where the new root waits for pivot_root(). The folder must exist and not be needed meanwhile. */
#define STAGING "/sys"

/* `depth` is 0 or AT_RECURSIVE. */
static int set_attributes(int mount_fd, uint64_t flags, unsigned depth)
{
    /* A copy stays a peer of its original unless it is made private. Mounts beneath it would then
     * appear on the host. */
    struct mount_attr attributes = {.attr_set = flags, .propagation = MS_PRIVATE};

    return mount_setattr(mount_fd, "", AT_EMPTY_PATH | depth, &attributes, sizeof(attributes));
}

static int copy_mounts(int dir_fd, const char *path, uint64_t flags, unsigned depth)
{
    AUTO_CLOSE int fd = open_tree(dir_fd, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | depth);

    return fd < 0 || set_attributes(fd, flags, depth) < 0 ? -1 : take_fd(&fd);
}

static int copy_mount(int dir_fd, const char *path, uint64_t flags)
{
    return copy_mounts(dir_fd, path, flags, 0);
}

int mount_copy_read_only(int dir_fd)
{
    return copy_mount(dir_fd, ".", INERT | MOUNT_ATTR_RDONLY);
}

int mount_at(int mount_fd, const char *path)
{
    return move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
}

bool mounts_can_bind_alone(const char *path)
{
    AUTO_CLOSE int fd = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

    return fd >= 0 || errno != EINVAL;
}

int mount_new(const char *type, unsigned attributes, const char *const *options)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);

    if (context < 0)
        return -1;
    for (; options && *options; options += 2) {
        const char *value = *options[1] ? options[1] : NULL;
        if (fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, *options, value, 0) <
            0)
            return -1;
    }
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, attributes);
}

static int new_tmpfs(void)
{
    static const char *const options[] = {"mode", "755", "size", "4m", "nr_inodes", "1024", NULL};

    return mount_new("tmpfs", INERT, options);
}

/* Opens `path`, and creates what is missing of it where the file system allows. */
static int open_target(int root_fd, const char *path, bool is_dir, int flags)
{
    char parent_path[PATH_MAX];

    int fd = open_beneath(root_fd, path, flags);
    if (fd >= 0 || errno != ENOENT || path_format(parent_path, "./%s", path) < 0)
        return fd;

    char *name = strrchr(parent_path, '/');
    *name++ = '\0';
    AUTO_CLOSE int parent = open_target(root_fd, parent_path, true, O_PATH);
    if (parent < 0 || (is_dir ? mkdirat(parent, name, 0755) : mknodat(parent, name, 0644, 0)) < 0)
        return -1;
    return open_beneath(parent, name, flags);
}

static int attach(int mount_fd, int root_fd, const char *path)
{
    struct stat info;

    if (mount_fd < 0 || fstat(mount_fd, &info) < 0)
        return -1;
    AUTO_CLOSE int target = open_target(root_fd, path, S_ISDIR(info.st_mode), O_PATH);
    if (target < 0)
        return -1;
    return move_mount(mount_fd, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

static int fill_dev(int dev_fd)
{
    static const char *const nodes[] = {"null", "zero", "full", "random", "urandom", "tty"};
    static const char *const links[][2] = {
        {"fd", "/proc/self/fd"},       {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"},
        {"stderr", "/proc/self/fd/2"}, {"ptmx", "pts/ptmx"},
    };
    static const char *const pts_options[] = {"ptmxmode", "666", "mode", "620", "max", "64", NULL};
    AUTO_CLOSE int host_dev = open("/dev", O_PATH | O_CLOEXEC);

    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        AUTO_CLOSE int node = copy_mount(host_dev, nodes[i], MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY);
        if (attach(node, dev_fd, nodes[i]) < 0)
            return -1;
    }
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        if (symlinkat(links[i][1], dev_fd, links[i][0]) < 0)
            return -1;
    }
    AUTO_CLOSE int pts = mount_new("devpts", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, pts_options);
    return attach(pts, dev_fd, "pts") < 0 ? -1 : mkdirat(dev_fd, "shm", 0755);
}

static int mask_proc(int proc_fd)
{
    static const char *const hidden[] = {
        "acpi",       "asound",      "bus",        "cmdline",    "config.gz",
        "driver",     "fs",          "interrupts", "iomem",      "ioports",
        "irq",        "kallsyms",    "kcore",      "key-users",  "keys",
        "kmsg",       "kpagecgroup", "kpagecount", "kpageflags", "latency_stats",
        "modules",    "sched_debug", "scsi",       "slabinfo",   "sysrq-trigger",
        "timer_list", "vmallocinfo",
    };
    static const char *const nothing[] = {"mode", "555", NULL};

    for (size_t i = 0; i < ARRAY_LEN(hidden); i++) {
        struct stat info;
        if (fstatat(proc_fd, hidden[i], &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue; /* not in this kernel */
        AUTO_CLOSE int mask = S_ISDIR(info.st_mode)
                                  ? mount_new("tmpfs", INERT | MOUNT_ATTR_RDONLY, nothing)
                                  : copy_mount(AT_FDCWD, "/dev/null", MOUNT_ATTR_RDONLY);
        if (attach(mask, proc_fd, hidden[i]) < 0)
            return -1;
    }
    AUTO_CLOSE int settings = copy_mount(proc_fd, "sys", INERT | MOUNT_ATTR_RDONLY);
    return attach(settings, proc_fd, "sys");
}

/* Without this, as on NFS or for an ordinary user, a guest can read only what everybody can. */
static void try_to_give_to_user(int mount_fd)
{
    char uid_map[64], gid_map[64];
    struct utsname kernel;
    struct error ignored;
    struct stat info;

    /* Before 5.19 no overlay can lie on such a mount. */
    if (fstat(mount_fd, &info) < 0 || uname(&kernel) < 0 || strverscmp(kernel.release, "5.19") < 0)
        return;
    snprintf(uid_map, sizeof(uid_map), "%u %u 1", info.st_uid, JAIL_FIRST_ID + JAIL_USER_ID);
    snprintf(gid_map, sizeof(gid_map), "%u %u 1", info.st_gid, JAIL_FIRST_ID + JAIL_USER_ID);
    AUTO_CLOSE int userns = userns_create(uid_map, gid_map, false, &ignored);
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)userns};
    if (userns >= 0)
        mount_setattr(mount_fd, "", AT_EMPTY_PATH, &attributes, sizeof(attributes));
}

/* Returns 0 for a kind that is no copy of the host's. */
static uint64_t bind_attributes(enum jail_mount_kind kind)
{
    switch (kind) {
    case JAIL_BIND:
    case JAIL_BIND_TREE:
    case JAIL_BIND_OWNED:
        return INERT | MOUNT_ATTR_RDONLY;
    case JAIL_BIND_WRITE:
    case JAIL_BIND_WRITE_TREE:
        return INERT | MOUNT_ATTR_NOEXEC;
    case JAIL_BIND_DISK:
        return INERT;
    default:
        return 0;
    }
}

int mounts_prepare(struct mount_plan *plan, const struct jail_mount *mounts, size_t count,
                   struct error *err)
{
    *plan = (struct mount_plan){.mounts = mounts};
    if (count > JAIL_MAX_MOUNTS)
        return err_set(err, -E2BIG, "a jail takes at most %d mounts", JAIL_MAX_MOUNTS);

    for (size_t i = 0; i < count; i++) {
        enum jail_mount_kind kind = mounts[i].kind;
        bool is_tree = kind == JAIL_BIND_TREE || kind == JAIL_BIND_WRITE_TREE;
        plan->fds[plan->count++] = -1;
        if (kind == JAIL_MOUNT)
            plan->fds[i] = fcntl(mounts[i].fd, F_DUPFD_CLOEXEC, 0);
        else if (bind_attributes(kind))
            plan->fds[i] = copy_mounts(AT_FDCWD, mounts[i].source, bind_attributes(kind),
                                       is_tree ? AT_RECURSIVE : 0);
        else
            continue;
        if (plan->fds[i] < 0)
            return err_sys(err, "bind %s", mounts[i].source ?: mounts[i].target);
        if (kind == JAIL_BIND_OWNED)
            try_to_give_to_user(plan->fds[i]);
    }
    return 0;
}

void mounts_done(struct mount_plan *plan)
{
    close_fds(plan->fds, plan->count);
}

static int write_file(int root_fd, const char *path, const char *text)
{
    AUTO_CLOSE int file = open_target(root_fd, path, false, O_WRONLY);

    return file < 0 ? -1 : write_all(file, text, strlen(text));
}

/* The file itself is in the root, which must be a JAIL_EMPTY. */
static int cover(int root_fd, const struct jail_mount *mount)
{
    const char *name = basename(mount->target);

    if (write_file(root_fd, name, mount->source) < 0)
        return -1;
    AUTO_CLOSE int file = copy_mount(root_fd, name, INERT | MOUNT_ATTR_RDONLY);
    return attach(file, root_fd, mount->target);
}

static int add_mount(struct mount_plan *plan, size_t index)
{
    const struct jail_mount *mount = &plan->mounts[index];
    int *fd = &plan->fds[index];

    if (mount->kind == JAIL_FILE)
        return write_file(plan->fds[0], mount->target, mount->source);
    if (mount->kind == JAIL_COVER)
        return cover(plan->fds[0], mount);
    if (mount->kind == JAIL_PROC || mount->kind == JAIL_PROC_MASKED)
        *fd = mount_new("proc", INERT | MOUNT_ATTR_NOEXEC, NULL);
    else if (*fd < 0)
        *fd = new_tmpfs();

    if (index == 0)
        return *fd < 0 ? -1 : mount_at(*fd, STAGING);
    if (attach(*fd, plan->fds[0], mount->target) < 0)
        return -1;
    if (mount->kind == JAIL_DEV)
        return fill_dev(*fd);
    return mount->kind == JAIL_PROC_MASKED ? mask_proc(*fd) : 0;
}

int mounts_enter(struct mount_plan *plan, struct error *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return err_sys(err, "detach from the host's mounts");
    for (size_t i = 0; i < plan->count; i++) {
        if (add_mount(plan, i) < 0)
            return err_sys(err, "mount /%s", plan->mounts[i].target);
    }
    for (size_t i = 0; i < plan->count; i++) {
        enum jail_mount_kind kind = plan->mounts[i].kind;
        if ((kind == JAIL_EMPTY || kind == JAIL_DEV) &&
            set_attributes(plan->fds[i], MOUNT_ATTR_RDONLY, 0) < 0)
            return err_sys(err, "make /%s read-only", plan->mounts[i].target);
    }
    /* This stacks the old root on top of the new one, from where it is then unmounted. */
    if (fchdir(plan->fds[0]) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return err_sys(err, "switch to the jail's root");
    return 0;
}
