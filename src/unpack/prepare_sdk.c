#include "unpack/prepare_sdk.h"

#include "base/io.h"
#include "base/users.h"
#include "base/walk.h"
#include "unpack/accounts.h"
#include "unpack/hand_over.h"
#include "unpack/prepare_image.h"
#include "unpack/text_file.h"
#include "wire/protocol.h"

#define COPY_MAX_BYTES (16 * MIB)
#define SUDO_RULE "user ALL=(ALL:ALL) NOPASSWD: ALL"

/* With PS1 set, the ~/.bashrc of Ubuntu's root reads on to the lines that steps have added. */
static const char shell_profile[] =
    "[ -z \"${BASH:-}\" ] || export SHELL=/bin/bash PS1='\\w \\$ '\n"
    "if [ -n \"${BASH:-}\" ] && [ ! -e ~/.profile ] && [ ! -e ~/.bash_profile ] &&\n"
    "    [ -r ~/.bashrc ]; then\n"
    "    . ~/.bashrc\n"
    "fi\n";

static bool exists(const char *path)
{
    struct stat info;

    return lstat(path, &info) == 0;
}

/* `entry` has all but the contents. */
static int place_copy(const struct placer *placer, struct entry entry, int fd, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    char real[PATH_MAX];

    if (fd < 0 || read_all(fd, &bytes, COPY_MAX_BYTES) < 0)
        return err_sys(err, "read what is to be %s", entry.path);
    entry.size = bytes.len;
    entry.fill = text_file_fill;
    entry.context = &bytes;
    return place_entry(placer, &entry, real, err);
}

struct furnishing {
    const struct placer *placer;
    const struct user *user;
};

static int copy_from_skeleton(void *context, const struct walk_entry *found, struct error *err)
{
    const struct furnishing *furnishing = context;
    const struct user *user = furnishing->user;
    char path[PATH_MAX], real[PATH_MAX];
    struct entry entry = {path, found->info.st_mode, user->uid, user->gid,
                          .time = found->info.st_mtim};

    if (path_format(path, "%s/%s", user->home, found->path) < 0 || exists(path))
        return 0;
    if (S_ISDIR(entry.mode))
        return place_entry(furnishing->placer, &entry, real, err);
    if (!S_ISREG(entry.mode))
        return 0;
    AUTO_CLOSE int fd = openat(found->dir_fd, found->name, O_RDONLY | O_CLOEXEC);
    return place_copy(furnishing->placer, entry, fd, err);
}

/* Gives the account a home, with those of /etc/skel's files that it lacks. */
static int furnish_home(const struct placer *placer, const char *name, struct error *err)
{
    AUTO_CLOSE int skeleton = open_dir_at(AT_FDCWD, "/etc/skel");
    char real[PATH_MAX];
    struct user user;

    int r = user_find(name, &user, err);
    if (r < 0 || !path_is_within(user.home, "/home"))
        return r;
    r = place_entry(placer,
                    &(struct entry){user.home, S_IFDIR | 0755, user.uid, user.gid, .merges = true},
                    real, err);
    if (r < 0 || skeleton < 0)
        return r;
    return walk_tree(skeleton, "", copy_from_skeleton, &(struct furnishing){placer, &user}, err);
}

static int allow_sudo(const struct placer *placer, struct error *err)
{
    AUTO_BUFFER struct buffer rules = {0};

    int r = accounts_join_group(placer, "user", "sudo", err);
    if (r < 0)
        return r;
    r = accounts_join_group(placer, "user", "wheel", err);
    if (r < 0)
        return r;
    r = text_file_read("/etc/sudoers", &rules, err);
    if (r < 0)
        return r;
    /* An /etc/sudoers of ours would make dpkg stop and ask, if a step installed sudo. */
    bool reads_folder = rules.len == 0 ||
                        text_file_find_line(&rules, "@includedir /etc/sudoers.d") ||
                        text_file_find_line(&rules, "#includedir /etc/sudoers.d");
    return text_file_add_line(placer, reads_folder ? "/etc/sudoers.d/user" : "/etc/sudoers", 0440,
                              SUDO_RULE, SUDO_RULE, err);
}

static int open_folder_to_all(void *context, const struct walk_entry *entry, struct error *err)
{
    mode_t mode = entry->info.st_mode;

    (void)context;
    if (S_ISDIR(mode) && (mode & ACCESSPERMS) != ACCESSPERMS &&
        fchmodat(entry->dir_fd, entry->name, (mode & ALLPERMS) | ACCESSPERMS, 0) < 0)
        return err_sys(err, "open /%s to all users", entry->path);
    return entry->too_deep ? WALK_SKIP : 0;
}

/* Only the folders, which is enough to add, replace and remove files. To change a file's mode
 * would be to copy it. */
static int open_shared_folders(const struct placer *placer, struct error *err)
{
    static const char *const folders[] = {"/usr/local", "/code"};
    AUTO_CLOSE int root = open_dir_at(AT_FDCWD, "/");
    char real[PATH_MAX];

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        struct stat info;
        if (stat(folders[i], &info) == 0 && !S_ISDIR(info.st_mode))
            continue;
        int r = place_folder(placer, folders[i], real, err);
        if (r < 0)
            return r;
        r = str_equal(real, "/") ? 0 : walk_from(root, real + 1, open_folder_to_all, NULL, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int set_up_shell(const struct placer *placer, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    if (access("/etc/profile.d/", F_OK) < 0)
        return 0;
    buffer_put(&text, shell_profile, strlen(shell_profile));
    return text_file_write(placer, "/etc/profile.d/cloche-shell.sh", 0644, &text, err);
}

/* Both before and after the steps, which may have undone it. */
static int equip_user(const struct placer *placer, struct error *err)
{
    int r = prepare_accounts(placer, err);
    if (r < 0)
        return r;
    r = allow_sudo(placer, err);
    if (r < 0)
        return r;
    return open_shared_folders(placer, err);
}

int prepare_sdk_begin(const struct placer *placer, int sudo_fd, struct error *err)
{
    int r = equip_user(placer, err);
    if (r < 0)
        return r;
    r = furnish_home(placer, "user", err);
    if (r < 0)
        return r;
    r = set_up_shell(placer, err);
    if (r < 0 || exists("/usr/bin/sudo") || exists("/bin/sudo") || exists("/usr/local/bin/sudo"))
        return r;
    /* Where a package manager would put the real one, which then replaces it. */
    return place_copy(placer, (struct entry){.path = "/usr/bin/sudo", .mode = S_IFREG | 04755},
                      sudo_fd, err);
}

int prepare_sdk_user(const struct placer *placer, const char *user, struct error *err)
{
    AUTO_FREE char *name = strndup(user, strcspn(user, ":"));
    struct user present;

    if (!name)
        return err_set(err, -ENOMEM, "out of memory");
    if (user_find(name, &present, err) == 0)
        return 0;
    int r = accounts_add(placer, name, err);
    if (r < 0)
        return r;
    return furnish_home(placer, name, err);
}

int prepare_sdk_finish(const struct placer *placer, struct error *err)
{
    int r = equip_user(placer, err);
    if (r < 0)
        return r;
    r = hand_over(placer, GUEST_HOME, true, err);
    if (r < 0)
        return r;
    /* E2B's users keep a build's credentials in /tmp, and expect them to go. */
    return prepare_empty_tmp(placer, err);
}
