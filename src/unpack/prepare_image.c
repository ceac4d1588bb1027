#include "unpack/prepare_image.h"

#include "base/io.h"
#include "base/text.h"
#include "base/users.h"
#include "base/walk.h"
#include "unpack/accounts.h"
#include "unpack/text_file.h"
#include "wire/protocol.h"

static int prepare_mount_point(const struct placer *placer, const char *path, mode_t mode,
                               bool keeps_contents, struct error *err)
{
    struct user owner = {0};
    char real[PATH_MAX];

    if (str_equal(path, GUEST_HOME) && user_find("user", &owner, err) < 0)
        owner.uid = owner.gid = GUEST_USER_ID;
    int r = place_resolve(placer, path, real, err);
    if (r < 0)
        return r;
    if (!keeps_contents) {
        r = remove_tree(AT_FDCWD, real, err);
        if (r < 0)
            return r;
    }
    return place_entry(placer, &(struct entry){path, mode, owner.uid, owner.gid, .target = ""},
                       real, err);
}

int prepare_mount_points(const struct placer *placer, struct error *err)
{
    static const struct {
        const char *path;
        mode_t mode;
        bool keeps_contents;
    } places[] = {
        {"/dev", S_IFDIR | 0755, false},
        {"/proc", S_IFDIR | 0755, false},
        {"/sys", S_IFDIR | 0755, false},
        {GUEST_TOOLS, S_IFDIR | 0755, false},
        {"/tmp", S_IFDIR | 01777, true},
        {"/var/tmp", S_IFDIR | 01777, true},
        {GUEST_HOME, S_IFDIR | 0755, true},
        {"/etc/hostname", S_IFREG | 0644, false},
        {"/etc/hosts", S_IFREG | 0644, false},
        {"/etc/machine-id", S_IFREG | 0644, false},
        {"/etc/resolv.conf", S_IFREG | 0644, false},
    };

    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        int r = prepare_mount_point(placer, places[i].path, places[i].mode,
                                    places[i].keeps_contents, err);
        if (r < 0)
            return r;
    }
    /* Our own templates' cache. Left by one user, it would be closed to the next. */
    return remove_tree(AT_FDCWD, "/tmp/.cache", err);
}

int prepare_empty_tmp(const struct placer *placer, struct error *err)
{
    int r = remove_tree(AT_FDCWD, "/tmp", err);
    if (r < 0)
        return r;
    return prepare_mount_points(placer, err);
}

int prepare_accounts(const struct placer *placer, struct error *err)
{
    char real[PATH_MAX];

    int r = accounts_add(placer, "root", err);
    if (r < 0)
        return r;
    /* Root's commands start there. */
    r = place_entry(placer, &(struct entry){"/root", S_IFDIR | 0700, .merges = true}, real, err);
    if (r < 0)
        return r;
    return accounts_add(placer, "user", err);
}

int prepare_login_path(const struct placer *placer, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    if (access("/etc/profile.d/", F_OK) < 0)
        return 0;
    buffer_printf(&text, "PATH=");
    text_quote_for_shell(&text, path);
    buffer_printf(&text,
                  "\nexport PATH=\"${CLOCHE_LOGIN_PATH:-$PATH}\"\nunset CLOCHE_LOGIN_PATH\n");
    return text_file_write(placer, "/etc/profile.d/00-cloche-path.sh", 0644, &text, err);
}
