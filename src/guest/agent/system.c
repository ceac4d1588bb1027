#include "guest/agent/system.h"

#include "base/io.h"
#include "base/walk.h"
#include "guest/memory.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>

/* The agent's own files start out on /tmp, which every image has, and which is covered later. */
#define OWN_FILES "/tmp"
#define SCRATCH GUEST_DISK
#define NEW_ROOT SCRATCH "/root"
#define WORKDIR_CHANGES SCRATCH "/workdir"
#define CPU_LIST "/sys/devices/system/cpu/online"

static const struct {
    const char *source;
    const char *target;
    mode_t mode;
} dirs[DIR_COUNT] = {
    [DIR_HOME] = {SCRATCH "/home", GUEST_HOME, 0755},
    [DIR_SHM] = {SCRATCH "/shm", "/dev/shm", 01777},
    [DIR_VAR_TMP] = {SCRATCH "/var-tmp", "/var/tmp", 01777},
    [DIR_TMP] = {SCRATCH "/tmp", "/tmp", 01777},
};

static int mount_as(const char *type, const char *target, unsigned long flags, const char *options,
                    struct error *err)
{
    if (mount(type, target, type, flags, options) < 0)
        return err_sys(err, "mount %s on %s", type, target);
    return 0;
}

static int bind_at(const char *source, const char *root, const char *path, unsigned long flags,
                   struct error *err)
{
    char target[PATH_MAX];

    if (path_format(target, "%s%s", root, path) < 0 ||
        mount(source, target, NULL, MS_BIND | flags, NULL) < 0)
        return err_sys(err, "mount %s", path);
    return 0;
}

static int write_file(const char *path, const char *text, struct error *err)
{
    if (create_file_at(AT_FDCWD, path, 0644, text, strlen(text)) < 0)
        return err_sys(err, "write %s", path);
    return 0;
}

/* The template's user, or root. */
static void set_user(struct guest *guest, bool is_root)
{
    bool is_named = guest->names_user && (!is_root || guest->user.uid == 0);
    const char *name = is_root && !is_named ? "root" : guest->user.name.text;

    guest->uid = is_root && !is_named ? 0 : guest->user.uid;
    guest->gid = is_root && !is_named ? 0 : guest->user.gid;
    guest->group_count = is_named ? user_groups(&guest->user, guest->groups) : 0;
    snprintf(guest->identity.home, sizeof(guest->identity.home), "HOME=%s",
             is_named ? guest->user.home : GUEST_HOME);
    snprintf(guest->identity.user, sizeof(guest->identity.user), "USER=%s", name);
    snprintf(guest->identity.login, sizeof(guest->identity.login), "LOGNAME=%s", name);
}

static int find_user(struct guest *guest, const char *name, struct error *err)
{
    guest->names_user = *name != '\0';
    int r = user_find(*name ? name : "user", &guest->user, err);
    if (r < 0 && *name)
        return err_wrap(err, r, "the template's USER");
    if (r < 0)
        guest->user = (struct user){{"user"}, GUEST_USER_ID, GUEST_USER_ID, GUEST_HOME};
    /* An account with no home, as most bare numbers are, gets the one that it can write to. */
    if (str_equal(guest->user.home, "/") || access(guest->user.home, F_OK) < 0)
        path_format(guest->user.home, GUEST_HOME);
    set_user(guest, true);
    return 0;
}

static int refuse_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context, (void)entry, (void)err;
    return -ENOTEMPTY;
}

/* Before anything covers them. */
static void open_seeds(struct guest *guest, struct error *err)
{
    for (enum writable_dir i = 0; i < DIR_COUNT; i++) {
        guest->seed_fds[i] = i == DIR_SHM ? -1 : open_dir_at(AT_FDCWD, dirs[i].target);
        if (guest->seed_fds[i] >= 0 && walk_dir(guest->seed_fds[i], refuse_entry, NULL, err) == 0)
            close_fd(&guest->seed_fds[i]);
    }
}

/* A working folder that belongs to the template's user is one more place for it to write. */
static void find_own_workdir(struct guest *guest)
{
    char real[PATH_MAX];
    struct stat info;

    if (!realpath(guest->workdir, real) || str_equal(real, "/") || stat(real, &info) < 0 ||
        !S_ISDIR(info.st_mode) || info.st_uid == 0 || info.st_uid != guest->user.uid)
        return;
    for (enum writable_dir i = 0; i < DIR_COUNT; i++) {
        if (path_is_within(real, dirs[i].target) || path_is_within(dirs[i].target, real))
            return;
    }
    guest->own_workdir = strdup(real);
}

static int cover_file(const char *path, struct error *err)
{
    char stand_in[PATH_MAX];

    path_format(stand_in, OWN_FILES "/.%s", strrchr(path, '/') + 1);
    int r = write_file(stand_in, "", err);
    if (r < 0)
        return r;
    return bind_at(stand_in, "", path, 0, err);
}

int system_boot(struct guest *guest, const char *user, struct error *err)
{
    /* Each is covered with a file of our own, which stays writable when the system is not. */
    static const char *const own_files[] = {"/etc/hostname", "/etc/hosts", "/etc/machine-id",
                                            CPU_LIST, MEMINFO};
    /* gVisor's own account of memory is the sandbox's already. */
    size_t count = ARRAY_LEN(own_files) - (guest->kernel == KERNEL_GVISOR);

    open_seeds(guest, err);
    guest->tools_fd = open_dir_at(AT_FDCWD, GUEST_TOOLS);
    /* For /etc/hosts until it has its own name: a warm-up's sudo or Java looks this one up. */
    if (gethostname(guest->host_name, sizeof(guest->host_name)) < 0)
        return err_sys(err, "read the host name");
    int r = find_user(guest, user, err);
    if (r < 0)
        return r;
    find_own_workdir(guest);
    r = mount_as("tmpfs", OWN_FILES, MS_NOSUID | MS_NODEV, "size=64m,mode=1777", err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++) {
        r = cover_file(own_files[i], err);
        if (r < 0)
            return r;
    }
    guest->own_files_fd = open_dir_at(AT_FDCWD, OWN_FILES);
    return guest->own_files_fd < 0 ? err_sys(err, "open " OWN_FILES) : 0;
}

static int write_identity(const struct guest *guest, struct error *err)
{
    char text[256];

    snprintf(text, sizeof(text), "%s\n", guest->host_name);
    int r = write_file("/etc/hostname", text, err);
    if (r < 0)
        return r;

    snprintf(text, sizeof(text), "127.0.0.1 localhost %s\n::1 localhost\n", guest->host_name);
    r = write_file("/etc/hosts", text, err);
    if (r < 0)
        return r;

    const size_t id_digits = 32;
    if (random_hex(text, id_digits + 1) < 0)
        return err_sys(err, "draw a machine id");
    memcpy(text + id_digits, "\n", sizeof("\n"));
    return write_file("/etc/machine-id", text, err);
}

/* Clones share the kernel's generator, and it would not take new input for up to a minute. */
static int reseed_kernel(const char *seed)
{
    struct {
        int entropy_bits;
        int len;
        char bytes[SEED_DIGITS];
    } input = {4 * SEED_DIGITS, SEED_DIGITS, {0}}; /* struct rand_pool_info */
    AUTO_CLOSE int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

    errno = EINVAL;
    if (strlen(seed) != SEED_DIGITS)
        return -1;
    memcpy(input.bytes, seed, SEED_DIGITS);
    return ioctl(fd, RNDADDENTROPY, &input) < 0 ? -1 : ioctl(fd, RNDRESEEDCRNG, 0);
}

int system_set_date(const struct guest *guest, uint64_t date_us, struct error *err)
{
    struct timespec date = {(time_t)(date_us / 1000000), (long)(date_us % 1000000 * 1000)};

    if (guest->kernel == KERNEL_VM && clock_settime(CLOCK_REALTIME, &date) < 0)
        return err_sys(err, "set the clock");
    return 0;
}

int system_wake(const struct guest *guest, const char *seed, bool renames, struct error *err)
{
    if (guest->kernel == KERNEL_VM && reseed_kernel(seed) < 0)
        return err_sys(err, "reseed the kernel");
    if (!renames)
        return 0;
    if (sethostname(guest->host_name, strlen(guest->host_name)) < 0)
        return err_sys(err, "set the host name");
    return write_identity(guest, err);
}

/* Node by node, because gVisor's own /dev is writable and outside the disk limit. */
static int copy_devices(struct error *err)
{
    static const char *const nodes[] = {
        "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty",
    };
    static const char *const links[] = {
        "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/ptmx",
    };
    AUTO_CLOSE int root = open_dir_at(AT_FDCWD, NEW_ROOT);

    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        if (create_file_at(root, nodes[i] + 1, 0644, NULL, 0) < 0)
            return err_sys(err, "create %s", nodes[i]);
        int r = bind_at(nodes[i], NEW_ROOT, nodes[i], 0, err);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        char target[64] = {0};
        if (readlink(links[i], target, sizeof(target) - 1) < 0 ||
            symlinkat(target, root, links[i] + 1) < 0)
            return err_sys(err, "link %s", links[i]);
    }
    if (mkdirat(root, "dev/pts", 0755) < 0 || mkdirat(root, "dev/shm", 0755) < 0)
        return err_sys(err, "fill /dev");
    return bind_at("/dev/pts", NEW_ROOT, "/dev/pts", 0, err);
}

static const char *overlay_options(const struct guest *guest)
{
    return guest->kernel == KERNEL_HOST ? ",userxattr" : "";
}

static int assemble_writable_root(const struct guest *guest, struct error *err)
{
    char options[128];

    if (mkdir(SCRATCH "/upper", 0755) < 0 || mkdir(SCRATCH "/work", 0755) < 0 ||
        mkdir(NEW_ROOT, 0755) < 0)
        return err_sys(err, "prepare the writable layer");
    snprintf(options, sizeof(options), "lowerdir=/,upperdir=%s/upper,workdir=%s/work%s", SCRATCH,
             SCRATCH, overlay_options(guest));

    int r = mount_as("overlay", NEW_ROOT, 0, options, err);
    if (r < 0)
        return r;
    /* Recursively, to carry along what covers parts of them. */
    r = bind_at("/proc", NEW_ROOT, "/proc", MS_REC, err);
    if (r < 0)
        return r;
    r = bind_at("/sys", NEW_ROOT, "/sys", MS_REC, err);
    if (r < 0)
        return r;
    return copy_devices(err);
}

static int mount_over_seed(const struct guest *guest, enum writable_dir dir, const char *root,
                           struct error *err)
{
    char work[PATH_MAX], target[PATH_MAX], options[PATH_MAX];

    path_format(work, "%s-work", dirs[dir].source);
    path_format(target, "%s%s", root, dirs[dir].target);
    path_format(options, "lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s%s", guest->seed_fds[dir],
                dirs[dir].source, work, overlay_options(guest));
    /* Two overlays must not share these folders. */
    if (guest->has_writable_dirs && umount2(dirs[dir].target, MNT_DETACH) < 0)
        return err_sys(err, "unmount %s", dirs[dir].target);
    if (!guest->has_writable_dirs && mkdir(work, 0700) < 0)
        return err_sys(err, "create %s", dirs[dir].target);
    return mount_as("overlay", target, MS_NOSUID | MS_NODEV, options, err);
}

static int mount_writable_dirs(const struct guest *guest, const char *root, struct error *err)
{
    for (enum writable_dir i = 0; i < DIR_COUNT; i++) {
        if ((!guest->has_writable_dirs && mkdir(dirs[i].source, dirs[i].mode) < 0) ||
            (i == DIR_HOME && chown(dirs[i].source, guest->uid, guest->gid) < 0))
            return err_sys(err, "create %s", dirs[i].target);
        int r = guest->seed_fds[i] < 0 ? bind_at(dirs[i].source, root, dirs[i].target, 0, err)
                                       : mount_over_seed(guest, i, root, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int mount_over_workdir(const struct guest *guest, struct error *err)
{
    AUTO_CLOSE int lower = open_dir_at(AT_FDCWD, guest->own_workdir);
    char options[PATH_MAX];
    struct stat info;

    if (lower < 0 || fstat(lower, &info) < 0 ||
        mkdir(WORKDIR_CHANGES, info.st_mode & ALLPERMS) < 0 ||
        chown(WORKDIR_CHANGES, info.st_uid, info.st_gid) < 0 ||
        mkdir(WORKDIR_CHANGES "-work", 0700) < 0)
        return err_sys(err, "make %s writable", guest->own_workdir);
    path_format(options, "lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s-work%s", lower,
                WORKDIR_CHANGES, WORKDIR_CHANGES, overlay_options(guest));
    return mount_as("overlay", guest->own_workdir, MS_NODEV, options, err);
}

static int mount_read_only_system(const struct guest *guest, struct error *err)
{
    int r = guest->own_workdir ? mount_over_workdir(guest, err) : 0;
    if (r < 0)
        return r;
    return mount_writable_dirs(guest, "", err);
}

static int mount_system(const struct guest *guest, struct error *err)
{
    if (!guest->has_overlay)
        return mount_read_only_system(guest, err);
    /* From here on its changes lie with the rest of the system's, and are saved with those. */
    if (guest->own_workdir && guest->has_writable_dirs &&
        umount2(guest->own_workdir, MNT_DETACH) < 0)
        return err_sys(err, "unmount %s", guest->own_workdir);
    int r = guest->has_draft ? 0 : assemble_writable_root(guest, err);
    if (r < 0)
        return r;
    return mount_writable_dirs(guest, NEW_ROOT, err);
}

static int enter_draft(struct guest *guest, struct error *err)
{
    mode_t usual_mask = umask(0);
    int r = assemble_writable_root(guest, err);
    umask(usual_mask);
    if (r < 0)
        return r;
    guest->has_draft = true;
    if (chroot(NEW_ROOT) < 0 || chdir("/") < 0)
        return err_sys(err, "enter the writable system");
    return write_identity(guest, err);
}

int system_draft(struct guest *guest, system_visit_fn visit, void *context, struct error *err)
{
    AUTO_CLOSE int own_root = open_dir_at(AT_FDCWD, "/");
    struct guest drafted = *guest;

    if (own_root < 0)
        return err_sys(err, "open the root");
    int r = guest->has_overlay ? 0 : enter_draft(guest, err);
    if (r < 0)
        return r;
    drafted.limits.writable = drafted.has_overlay = true;
    drafted.root = NEW_ROOT;
    set_user(&drafted, true);
    visit(context, &drafted);
    if (fchdir(own_root) < 0 || chroot(".") < 0 || chdir(GUEST_HOME) < 0)
        return err_sys(err, "leave the writable system");
    return 0;
}

/* Its files would count against the workload's disk. */
static int remove_draft(struct guest *guest, struct error *err)
{
    static const char *const parts[] = {"upper", "work", "root"};

    if (umount2(NEW_ROOT, MNT_DETACH) < 0)
        return err_sys(err, "unmount the writable system");
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        int r = remove_tree(guest->scratch_fd, parts[i], err);
        if (r < 0)
            return r;
    }
    guest->has_draft = false;
    return 0;
}

int system_show_cpus(const struct guest *guest, struct error *err)
{
    char list[CPU_SETSIZE * sizeof("1024,")];
    size_t len = 0;

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &guest->cpus))
            len += (size_t)snprintf(list + len, sizeof(list) - len, "%s%d", len ? "," : "", cpu);
    }
    memcpy(list + len, "\n", sizeof("\n"));
    return write_file(CPU_LIST, list, err);
}

/* Without them an overlay cannot remove or replace a folder of the image's. */
static bool scratch_lacks_attributes(const struct guest *guest)
{
    return guest->kernel == KERNEL_HOST &&
           fgetxattr(guest->scratch_fd, "user.overlay.opaque", NULL, 0) < 0 && errno == EOPNOTSUPP;
}

int system_provide(struct guest *guest, const struct guest_limits *limits, struct error *err)
{
    bool overlay = limits->writable || guest->needs_overlay;

    if (limits->writable && scratch_lacks_attributes(guest))
        return err_set(err, -ENOTSUP,
                       "before Linux 6.6, a writable container needs a disk, and so root and loop "
                       "devices; use --isolation gvisor");
    guest->limits = *limits;
    set_user(guest, limits->writable);
    if (guest->has_draft && !overlay)
        return remove_draft(guest, err);
    if (guest->has_writable_dirs && overlay == guest->has_overlay)
        return 0;
    guest->has_overlay = overlay;
    guest->root = overlay ? NEW_ROOT : "/";

    mode_t usual_mask = umask(0);
    int r = mount_system(guest, err);
    umask(usual_mask);
    guest->has_writable_dirs = true;
    if (r < 0)
        return r;

    if ((overlay && chroot(NEW_ROOT) < 0) || chdir(GUEST_HOME) < 0)
        return err_sys(err, "enter " GUEST_HOME);
    return overlay && !guest->has_draft ? write_identity(guest, err) : 0;
}
