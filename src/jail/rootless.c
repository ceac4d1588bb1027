#include "jail/rootless.h"

#include "base/io.h"
#include "base/paths.h"
#include "jail/ids.h"
#include "jail/userns.h"

#include <pwd.h>
#include <sched.h>

#define MAP_BYTES 128
#define SUGGESTED_FIRST_ID 100000

/* Whether the file gives this user enough ids. Raises `unused` past every range in it. */
static bool find_range(const char *path, const char *name, unsigned long *ret_first,
                       unsigned long *unused)
{
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    AUTO_FREE char *line = NULL;
    char number[16];
    size_t size = 0;

    snprintf(number, sizeof(number), "%u", geteuid());
    while (file && getline(&line, &size, file) > 0) {
        char *rest = line;
        const char *owner = strsep(&rest, ":");
        *ret_first = strtoul(strsep(&rest, ":") ?: "", NULL, 10);
        unsigned long count = strtoul(rest ?: "", NULL, 10);
        if ((str_equal(owner, name) || str_equal(owner, number)) && count >= JAIL_ID_COUNT)
            return true;
        *unused = MAX(*unused, *ret_first + count);
    }
    return false;
}

static int make_maps(char uid_map[MAP_BYTES], char gid_map[MAP_BYTES], struct error *err)
{
    const struct passwd *account = getpwuid(geteuid());
    const char *name = account ? account->pw_name : "USER";
    unsigned long uids = 0, gids = 0, unused = SUGGESTED_FIRST_ID;

    bool has_uids = find_range("/etc/subuid", name, &uids, &unused);
    if (!find_range("/etc/subgid", name, &gids, &unused) || !has_uids)
        return err_set(err, -EPERM,
                       "sandboxes need root, or %u subordinate ids; use sudo, or run: "
                       "sudo usermod --add-subuids %lu-%lu --add-subgids %lu-%lu %s",
                       JAIL_ID_COUNT, unused, unused + JAIL_ID_COUNT - 1, unused,
                       unused + JAIL_ID_COUNT - 1, name);
    snprintf(uid_map, MAP_BYTES, "0 %u 1\n%u %lu %u", geteuid(), JAIL_FIRST_ID, uids,
             JAIL_ID_COUNT);
    snprintf(gid_map, MAP_BYTES, "0 %u 1\n%u %lu %u", getegid(), JAIL_FIRST_ID, gids,
             JAIL_ID_COUNT);
    return 0;
}

static bool is_set_to(const char *setting, const char *value)
{
    char path[PATH_MAX], text[32];

    return path_format(path, "/proc/sys/%s", setting) == 0 &&
           read_text_at(AT_FDCWD, path, text, sizeof(text)) == 0 && str_equal(text, value);
}

/* Replaces the error if a setting of the host explains it. */
static int blame_host(int code, struct error *err)
{
    char profile[PATH_MAX];
    struct error ignored;

    if (is_set_to("user/max_user_namespaces", "0\n"))
        return err_set(err, -EPERM,
                       "this host has user namespaces turned off; run: "
                       "sudo sysctl -w user.max_user_namespaces=65536");
    if (is_set_to("kernel/unprivileged_userns_clone", "0\n"))
        return err_set(err, -EPERM,
                       "this host keeps user namespaces for root; use sudo, or run: "
                       "sudo sysctl -w kernel.unprivileged_userns_clone=1");
    if (code != -ENOENT && is_set_to("kernel/apparmor_restrict_unprivileged_userns", "1\n") &&
        helper_path("cloche.apparmor", profile, &ignored) == 0)
        return err_set(err, -EPERM,
                       "AppArmor restricts user namespaces on this host; use sudo, or run: "
                       "sudo install -m 644 %s /etc/apparmor.d/cloche && "
                       "sudo apparmor_parser -r /etc/apparmor.d/cloche",
                       profile);
    return err_wrap(err, code, "sandboxes need root, or a user namespace");
}

int rootless_enter(struct error *err)
{
    char uid_map[MAP_BYTES], gid_map[MAP_BYTES];

    if (geteuid() == 0)
        return 0;
    int r = make_maps(uid_map, gid_map, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = userns_create(uid_map, gid_map, true, err);
    if (fd < 0)
        return blame_host(fd, err);
    /* Never closed. If the namespace that it leaves were to end, /proc/self/exe would lose the path
     * of the mount that this program is on. */
    if (open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC) < 0)
        return err_sys(err, "hold the mount namespace");
    /* With mounts of its own, or it could not make copies of them for a jail. */
    if (setns(fd, CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS) < 0)
        return blame_host(err_sys(err, "enter it"), err);
    return 0;
}

bool rootless_is_active(void)
{
    char map[MAP_BYTES] = "", *next = map;

    read_text_at(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map));
    unsigned long inside = strtoul(next, &next, 10), outside = strtoul(next, &next, 10);
    return inside == 0 && outside != 0 && strtoul(next, NULL, 10) == 1;
}

int rootless_for_script(struct error *err)
{
    char map[MAP_BYTES];

    /* The last line is for the files of a parent's image. */
    snprintf(map, sizeof(map), "0 0 1\n1 %u %u\n%u %u 1", JAIL_FIRST_ID + 1, JAIL_ID_COUNT - 1,
             JAIL_FIRST_ID, JAIL_FIRST_ID);
    return userns_create(map, map, false, err);
}
