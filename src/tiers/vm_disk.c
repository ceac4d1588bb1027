#include "tiers/vm_disk.h"

#include "base/io.h"
#include "base/sparse.h"
#include "base/walk.h"
#include "jail/seccomp.h"
#include "tiers/host_program.h"

#include <linux/capability.h>
#include <sys/file.h>

#define DISK "disk-v1.erofs"
#define PARTIAL DISK ".partial"
/* mkfs.erofs writes holes out as zeros. A layer with more is compressed, and slower to read. */
#define FEW_HOLE_BYTES (16 * MIB)
#define BUILD_TIMEOUT_MS (30 * 60 * 1000)

static int count_holes(void *bytes, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    *(uint64_t *)bytes += (uint64_t)MAX(entry->info.st_size - entry->info.st_blocks * S_BLKSIZE, 0);
    return 0;
}

/* In a jail, because an image is hostile, and because its files have their true owners there. */
static int fill_disk(const struct launch *launch, const char *files, const char *partial,
                     struct error *err)
{
    struct mount_list list = {0};
    char program[PATH_MAX];
    uint64_t hole_bytes = 0;
    int status;

    int r = host_program_find("mkfs.erofs", "erofs-utils", program, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, files);
    r = walk_tree(folder, "", count_holes, &hole_bytes, err);
    if (r < 0)
        return r;
    host_program_mount(&list);
    mount_list_add(&list, JAIL_SCRATCH, "tmp", NULL);
    mount_list_add(&list, JAIL_BIND, "image", files);
    mount_list_add(&list, JAIL_BIND_WRITE, "disk", partial);

    struct jail_spec spec = {
        .mounts = list.mounts,
        .mount_count = list.count,
        .cgroup = launch->cgroup,
        /* Only extended inodes keep a file's time, by which Python judges its bytecode. */
        .argv = (const char *const[]){program, "-Eforce-inode-extended", "/disk", "/image",
                                      hole_bytes > FEW_HOLE_BYTES ? "-zlz4" : NULL, NULL},
        .capabilities = UINT64_C(1) << CAP_DAC_READ_SEARCH,
        .seccomp = &seccomp_container,
    };
    r = jail_complete(&spec, BUILD_TIMEOUT_MS, &status, err);
    return r < 0 ? err_wrap(err, -EIO, "mkfs.erofs") : 0;
}

static int write_disk(const struct launch *launch, const char *files, const char *partial,
                      const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || fchown(fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "create %s", partial);
    int r = fill_disk(launch, files, partial, err);
    if (r < 0)
        return r;
    if (fchown(fd, geteuid(), getegid()) < 0 || fchmod(fd, 0444) < 0 || fsync(fd) < 0 ||
        rename(partial, path) < 0)
        return err_sys(err, "store %s", path);
    return 0;
}

static int make_disk(const struct launch *launch, const char *layer, const char *path,
                     struct error *err)
{
    char files[PATH_MAX], partial[PATH_MAX];

    if (path_format(files, "%s/" STACK_FILES, layer) < 0 ||
        path_format(partial, "%s/" PARTIAL, layer) < 0)
        return err_sys(err, "find the layer");
    /* The lock is on the files themselves: the layer's folder already has its users' locks. */
    AUTO_CLOSE int lock = open_dir_at(AT_FDCWD, files);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return err_sys(err, "lock %s", files);
    if (access(path, F_OK) == 0)
        return 0;

    unlink(partial);
    int r = write_disk(launch, files, partial, path, err);
    unlink(partial);
    return r;
}

static int open_next(struct launch *launch, const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return err_sys(err, "open %s", path);
    launch->layer_fds[launch->layer_fd_count++] = fd;
    return 0;
}

struct saved_name {
    char text[32];
};

/* Before there were layers, there was only the first. */
static struct saved_name saved_name(size_t layer)
{
    struct saved_name name = {"disk"};

    if (layer > 0)
        snprintf(name.text, sizeof(name.text), "disk-%zu", layer);
    return name;
}

const struct layer_name *vm_disk_layer_of(const struct stack *stack, const char *name)
{
    for (size_t i = 0; i < stack->count; i++) {
        if (str_equal(name, saved_name(i).text))
            return &stack->layers[i];
    }
    return NULL;
}

static int link_or_copy(int fd, const char *to)
{
    char from[PATH_MAX];

    path_format(from, "/proc/self/fd/%d", fd);
    int r = linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW);
    /* Its last name may have gone with the state that the guest was resumed from. */
    if (r == 0 || errno != ENOENT)
        return r;
    AUTO_CLOSE int copy = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    return copy < 0 || fchmod(copy, 0444) < 0 ? -1 : sparse_copy(fd, copy);
}

int vm_disk_link(const struct launch *launch, const char *folder, struct error *err)
{
    char own[PATH_MAX];

    for (size_t i = 0; i < launch->layer_fd_count; i++) {
        if (path_format(own, "%s/%s", folder, saved_name(i).text) < 0 ||
            link_or_copy(launch->layer_fds[i], own) < 0)
            return err_sys(err, "link the image's disk");
    }
    return 0;
}

int vm_disk_prepare(struct launch *launch, struct error *err)
{
    char layer[PATH_MAX], path[PATH_MAX];

    for (size_t i = 0; i < launch->stack->count; i++) {
        if (path_format(layer, "%s/%s", launch->home->path, launch->stack->layers[i].text) < 0 ||
            path_format(path, "%s/" DISK, layer) < 0)
            return err_sys(err, "find the image's disk");
        int r = access(path, F_OK) == 0 ? 0 : make_disk(launch, layer, path, err);
        if (r < 0)
            return err_wrap(err, r, "make a disk of the image");
        r = open_next(launch, path, err);
        if (r < 0)
            return r;
    }
    return launch->state_dir ? vm_disk_link(launch, launch->state_dir, err) : 0;
}

int vm_disk_load(struct launch *launch, struct error *err)
{
    char path[PATH_MAX];

    for (size_t i = 0; i < launch->stack->count; i++) {
        if (path_format(path, "%s/%s", launch->state_dir, saved_name(i).text) < 0)
            return err_sys(err, "find the snapshot's disk");
        int r = open_next(launch, path, err);
        if (r < 0)
            return r;
    }
    return 0;
}
