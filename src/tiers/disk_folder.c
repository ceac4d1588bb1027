#include "tiers/disk_folder.h"

#include "base/io.h"
#include "base/walk.h"

#include <sys/file.h>

#define FOLDERS "disks"
#define QUICK_FLUSH_BYTES (4 * MIB)

int disk_folder_create(struct launch *launch, char path[PATH_MAX], struct error *err)
{
    const char *name = launch->cgroup->name;
    int *fd = &launch->disk.folder_fd;

    disk_folder_sweep(launch->home);
    AUTO_CLOSE int all = home_open_dir(launch->home, FOLDERS, err);
    if (all < 0)
        return all;
    /* No sweep runs until the new one has its lock. */
    if (flock(all, LOCK_SH) < 0 || mkdirat(all, name, 0700) < 0)
        return err_sys(err, "create a disk in %s", launch->home->path);
    launch->disk.kind = DISK_OF_RUNTIME;
    *fd = open_dir_at(all, name);
    if (*fd < 0 || flock(*fd, LOCK_EX) < 0 || fchown(*fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "give a disk to the jail");
    if (path_format(path, "%s/" FOLDERS "/%s", launch->home->path, name) < 0)
        return err_sys(err, "name the disk");
    return 0;
}

/* gVisor truncates the file before it uses it. ext4 takes that for a file being replaced, and
 * writes all of it out when it is next closed. That would be at the sandbox's end, just before its
 * blocks are freed. So we close it now, unless a restore has put much in it. */
static void forestall_flush(const struct walk_entry *file)
{
    if ((uint64_t)file->info.st_blocks * S_BLKSIZE > QUICK_FLUSH_BYTES)
        return;
    int fd = open_beneath(file->dir_fd, file->name, O_RDONLY | O_NONBLOCK);
    close_fd(&fd);
}

static int keep_file(void *context, const struct walk_entry *entry, struct error *err)
{
    struct disk *disk = context;

    (void)err;
    if (!S_ISREG(entry->info.st_mode) || disk->fd >= 0)
        return 0;
    disk->fd = open_beneath(entry->dir_fd, entry->name, O_PATH);
    forestall_flush(entry);
    return 0;
}

void disk_folder_remove(struct launch *launch)
{
    struct error ignored; /* a sweep takes what is left */

    if (launch->disk.folder_fd < 0)
        return;
    AUTO_CLOSE int all = open_dir_at(launch->home->fd, FOLDERS);
    walk_dir(launch->disk.folder_fd, keep_file, &launch->disk, &ignored);
    remove_tree(all, launch->cgroup->name, &ignored);
    close_fd(&launch->disk.folder_fd);
}

static int remove_if_unlocked(void *context, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = open_dir_at(entry->dir_fd, entry->name);

    (void)context;
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        remove_tree(entry->dir_fd, entry->name, err);
    return 0;
}

void disk_folder_sweep(const struct home *home)
{
    AUTO_CLOSE int all = open_dir_at(home->fd, FOLDERS);
    struct error ignored;

    if (all >= 0 && flock(all, LOCK_EX) == 0)
        walk_dir(all, remove_if_unlocked, NULL, &ignored);
}
