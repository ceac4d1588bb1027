#include "guest/agent/shown_mounts.h"

#include "base/io.h"

#include <sys/mount.h>
#include <sys/stat.h>

#define INERT (MS_RDONLY | MS_NOSUID | MS_NODEV)

struct folder_name {
    char text[32];
};

/* Beneath the tools, or beneath the scratch space. */
static struct folder_name name_of(uint32_t index)
{
    struct folder_name name;

    snprintf(name.text, sizeof(name.text), GUEST_FOLDERS "/%u", index);
    return name;
}

/* A session's commands run as its user, though the agent is set up for root. */
static int give_to_workload(const struct guest *guest, int dir_fd, const char *path)
{
    if (guest->is_session)
        return fchownat(dir_fd, path, guest->user.uid, guest->user.gid, 0);
    return fchownat(dir_fd, path, guest->uid, guest->gid, 0);
}

/* What is made in the workload's home is the workload's. */
static int make_target(const struct guest *guest, const char *target)
{
    char path[PATH_MAX];

    for (size_t len = 0; target[len];) {
        len += 1 + strcspn(target + len + 1, "/");
        if (path_format(path, "%.*s", (int)len, target) < 0)
            return -1;
        if (mkdir(path, 0755) == 0 && str_starts(path, GUEST_HOME "/") &&
            give_to_workload(guest, AT_FDCWD, path) < 0)
            return -1;
    }
    return 0;
}

static int bind_read_only(const char *source, const char *target)
{
    if (mount(source, target, NULL, MS_BIND, NULL) < 0)
        return -1;
    return mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | INERT, NULL);
}

/* Root can find its way to the scratch space. So the copies are covered there, and only the
 * descriptor that is opened first can still write them. */
static int make_place_for_copies(struct guest *guest)
{
    if (fchdir(guest->scratch_fd) < 0 || mkdir(GUEST_FOLDERS, 0700) < 0)
        return -1;
    guest->copies_fd = open_dir_at(AT_FDCWD, GUEST_FOLDERS);
    return guest->copies_fd < 0 ? -1 : bind_read_only(GUEST_FOLDERS, GUEST_FOLDERS);
}

static int mount_copy(const struct guest *guest, const char *name, const char *target)
{
    if (mkdirat(guest->copies_fd, basename(name), 0755) < 0 ||
        give_to_workload(guest, guest->copies_fd, basename(name)) < 0 ||
        fchdir(guest->scratch_fd) < 0)
        return -1;
    return bind_read_only(name, target);
}

static int mount_shared(const struct guest *guest, const char *name, const char *target)
{
    char options[128];

    if (fchdir(guest->tools_fd) < 0)
        return -1;
    if (guest->kernel == KERNEL_GVISOR)
        return mount(name, target, NULL, MS_BIND, NULL);
    /* Read-only or not, the folder's sockets and FIFOs would lead to the host's programs. Through
     * an overlay they lead nowhere. One with no upper layer needs two lower ones. */
    snprintf(options, sizeof(options), "lowerdir=%s:" GUEST_NO_FOLDER ",userxattr", name);
    return mount("overlay", target, "overlay", INERT, options) < 0 ? -1 : umount2(name, MNT_DETACH);
}

int mounts_mount(struct guest *guest, const char *const *targets, bool are_copies,
                 struct error *err)
{
    if (are_copies && make_place_for_copies(guest) < 0)
        return err_sys(err, "make a place for the folders' copies");
    for (uint32_t i = 0; targets[i]; i++) {
        if (make_target(guest, targets[i]) < 0 ||
            (are_copies ? mount_copy : mount_shared)(guest, name_of(i).text, targets[i]) < 0 ||
            chdir(GUEST_HOME) < 0)
            return err_sys(err, "mount a folder on %s", targets[i]);
        if (i >= FOLDERS_MAX || !(guest->mount_points[i] = realpath(targets[i], NULL)))
            return err_sys(err, "find the mount on %s", targets[i]);
    }
    return 0;
}

int mounts_enter_copy(const struct guest *guest, uint32_t index)
{
    const struct folder_name name = name_of(index);

    return fchdir(guest->copies_fd) < 0 ? -1 : chdir(basename(name.text));
}
