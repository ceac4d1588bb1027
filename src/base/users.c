#include "base/users.h"

#include <grp.h>
#include <pwd.h>

#define LINE_BYTES (16 * KIB)

/* The C library notes its place before each entry: a system call, unless it has sought once. */
static FILE *open_list(const char *path)
{
    FILE *file = fopen(path, "re");

    if (file)
        rewind(file);
    return file;
}

/* By `name`, or by `uid` if that is NULL. */
static bool look_up(const char *name, uid_t uid, struct user *ret)
{
    AUTO_FCLOSE FILE *file = open_list("/etc/passwd");
    struct passwd entry, *found;
    char line[LINE_BYTES];

    while (file && fgetpwent_r(file, &entry, line, sizeof(line), &found) == 0) {
        if (name ? !str_equal(entry.pw_name, name) : entry.pw_uid != uid)
            continue;
        ret->uid = entry.pw_uid;
        ret->gid = entry.pw_gid;
        snprintf(ret->name.text, sizeof(ret->name.text), "%s", entry.pw_name);
        snprintf(ret->home, sizeof(ret->home), "%s", entry.pw_dir);
        return true;
    }
    return false;
}

static bool read_id(const char *text, uint32_t *ret_id)
{
    size_t digits = strspn(text, "0123456789");

    *ret_id = (uint32_t)strtoul(text, NULL, 10);
    return digits > 0 && digits <= 5 && !text[digits] && *ret_id < UINT16_MAX;
}

static bool find_group(const char *name, gid_t *ret_gid)
{
    AUTO_FCLOSE FILE *file = open_list("/etc/group");
    struct group entry, *found;
    char line[LINE_BYTES];

    while (file && fgetgrent_r(file, &entry, line, sizeof(line), &found) == 0) {
        *ret_gid = entry.gr_gid;
        if (str_equal(entry.gr_name, name))
            return true;
    }
    return read_id(name, ret_gid);
}

int user_find(const char *text, struct user *ret, struct error *err)
{
    const char *group = strchr(text, ':');
    uid_t uid = 0;

    *ret = (struct user){.home = "/"};
    snprintf(ret->name.text, sizeof(ret->name.text), "%.*s", (int)strcspn(text, ":"), text);
    const struct account_name name = ret->name;
    if (!look_up(name.text, 0, ret)) {
        if (!str_equal(name.text, "root") && !read_id(name.text, &uid))
            return err_set(err, -ENOKEY, "there is no user '%s' in the sandbox", name.text);
        ret->uid = uid;
        look_up(NULL, uid, ret); /* a number needs no account */
    }
    if (group && !find_group(group + 1, &ret->gid))
        return err_set(err, -ENOKEY, "there is no group '%s' in the sandbox", group + 1);
    return 0;
}

size_t user_groups(const struct user *user, gid_t groups[USER_MAX_GROUPS])
{
    AUTO_FCLOSE FILE *file = open_list("/etc/group");
    struct group entry, *found;
    char line[LINE_BYTES];
    size_t count = 0;

    groups[count++] = user->gid;
    while (file && fgetgrent_r(file, &entry, line, sizeof(line), &found) == 0) {
        for (char **member = entry.gr_mem; *member && count < USER_MAX_GROUPS; member++) {
            if (str_equal(*member, user->name.text))
                groups[count++] = entry.gr_gid;
        }
    }
    return count;
}

struct account_name user_name(uid_t uid)
{
    struct user user;

    if (!look_up(NULL, uid, &user))
        snprintf(user.name.text, sizeof(user.name.text), "%u", uid);
    return user.name;
}

struct account_name group_name(gid_t gid)
{
    AUTO_FCLOSE FILE *file = open_list("/etc/group");
    struct account_name name;
    struct group entry, *found;
    char line[LINE_BYTES];

    snprintf(name.text, sizeof(name.text), "%u", gid);
    while (file && fgetgrent_r(file, &entry, line, sizeof(line), &found) == 0) {
        if (entry.gr_gid == gid)
            snprintf(name.text, sizeof(name.text), "%s", entry.gr_name);
    }
    return name;
}
