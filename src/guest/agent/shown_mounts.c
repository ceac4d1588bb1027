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

/* What is made in the workload's home is the workload's. */
static int make_target(const struct guest *guest, const char *target)
{
    char path[PATH_MAX];

    for (size_t len = 0; target[len];) {
        len += 1 + strcspn(target + len + 1, "/");
        if (path_format(path, "%.*s", (int)len, target) < 0)
            return -1;
        if (mkdir(path, 0755) == 0 && str_starts(path, GUEST_HOME "/") &&
            chown(path, guest->uid, guest->gid) < 0)
            return -1;
    }
    return 0;
}

static int mount_copy(const struct guest *guest, const char *name, const char *target)
{
    if (fchdir(guest->scratch_fd) < 0 || (mkdir(GUEST_FOLDERS, 0700) < 0 && errno != EEXIST) ||
        mkdir(name, 0755) < 0 || chown(name, guest->uid, guest->gid) < 0 ||
        mount(name, target, NULL, MS_BIND, NULL) < 0)
        return -1;
    return mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | INERT, NULL);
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

int mounts_mount(const struct guest *guest, const char *const *targets, bool are_copies,
                 struct error *err)
{
    for (uint32_t i = 0; targets[i]; i++) {
        if (make_target(guest, targets[i]) < 0 ||
            (are_copies ? mount_copy : mount_shared)(guest, name_of(i).text, targets[i]) < 0 ||
            chdir(GUEST_HOME) < 0)
            return err_sys(err, "mount a folder on %s", targets[i]);
    }
    return 0;
}

int mounts_enter_copy(const struct guest *guest, uint32_t index)
{
    return fchdir(guest->scratch_fd) < 0 ? -1 : chdir(name_of(index).text);
}
