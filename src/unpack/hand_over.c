#include "unpack/hand_over.h"

#include "base/io.h"
#include "base/json.h"
#include "base/users.h"
#include "base/walk.h"
#include "unpack/prepare_image.h"
#include "unpack/text_file.h"
#include "wire/system_folders.h"

#include <sys/xattr.h>

#define GIT_SETTINGS "/etc/gitconfig"

struct handing {
    const struct placer *placer;
    struct user user;
    bool takes_all;
    json_t *first_names; /* of the files that have several, by device and inode */
};

static bool is_closed(mode_t mode)
{
    return !(mode & S_IROTH) || (S_ISDIR(mode) && !(mode & S_IXOTH));
}

static bool has_privileges(const char *path, mode_t mode)
{
    return S_ISREG(mode) && (mode & (S_ISUID | S_ISGID) ||
                             lgetxattr(path, FILE_CAPABILITIES_ATTRIBUTE, NULL, 0) >= 0);
}

/* A file is replaced, since another layer may share it. */
static int replace_file(const struct handing *handing, struct entry *entry, const struct stat *info,
                        struct error *err)
{
    char key[64], real[PATH_MAX];

    snprintf(key, sizeof(key), "%ju:%ju", (uintmax_t)info->st_dev, (uintmax_t)info->st_ino);
    entry->target = json_get_text(handing->first_names, key, NULL);
    entry->is_hard_link = entry->target != NULL;
    if (entry->is_hard_link)
        return place_entry(handing->placer, entry, real, err);
    if (info->st_nlink > 1)
        json_object_set_new(handing->first_names, key, json_string_nocheck(entry->path));

    AUTO_CLOSE int fd = open(entry->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return err_sys(err, "read %s", entry->path);
    entry->mode &= ~(mode_t)(S_ISUID | S_ISGID); /* as chown does */
    entry->size = (uint64_t)info->st_size;
    entry->fill = place_fill_from_file;
    entry->context = &fd;
    return place_entry(handing->placer, entry, real, err);
}

static int hand_one_over(void *context, const struct walk_entry *found, struct error *err)
{
    const struct handing *handing = context;
    const struct stat *info = &found->info;
    char target[PATH_MAX] = {0}, real[PATH_MAX];
    struct entry entry = {found->path,       info->st_mode, handing->user.uid,
                          handing->user.gid, info->st_mtim, .target = target};

    bool is_ours = info->st_uid == handing->user.uid;
    if (!handing->takes_all && !is_ours && is_closed(info->st_mode))
        return S_ISDIR(info->st_mode) ? WALK_SKIP : 0;
    if (is_ours ||
        (!handing->takes_all && (info->st_uid != 0 || has_privileges(found->path, info->st_mode))))
        return 0;
    if (S_ISREG(info->st_mode))
        return replace_file(handing, &entry, info, err);
    if (S_ISLNK(info->st_mode) && readlink(found->path, target, sizeof(target) - 1) < 0)
        return err_sys(err, "read %s", found->path);
    return place_entry(handing->placer, &entry, real, err);
}

int hand_over(const struct placer *placer, const char *path, bool takes_all, struct error *err)
{
    json_auto_t *first_names = json_object();
    struct handing handing = {placer, .takes_all = takes_all, .first_names = first_names};
    AUTO_CLOSE int root = open_dir_at(AT_FDCWD, "/");
    char real[PATH_MAX];

    if (!realpath(path, real) || str_equal(real, "/"))
        return 0;
    int r = user_find("user", &handing.user, err);
    if (r < 0)
        return r;
    r = walk_from(root, real + 1, hand_one_over, &handing, err);
    return r < 0 ? err_wrap(err, r, "give %.200s to 'user'", path) : 0;
}

/* git refuses to work in another user's repository, even for root. */
static int let_git_share(const struct placer *placer, struct error *err)
{
    static const char trust[] = "[safe]\n\tdirectory = *\n";
    AUTO_BUFFER struct buffer text = {0};

    int r = text_file_read(GIT_SETTINGS, &text, err);
    if (r < 0 || strstr(buffer_text(&text) ?: "", "directory = *\n"))
        return r;
    buffer_put(&text, trust, strlen(trust));
    return text_file_write(placer, GIT_SETTINGS, 0644, &text, err);
}

int hand_over_workdir(const struct placer *placer, const char *path, struct error *err)
{
    char real[PATH_MAX];

    if (!realpath(path, real) || folder_is_systems(real))
        return 0;
    int r = prepare_accounts(placer, err);
    if (r < 0)
        return r;
    r = hand_over(placer, real, false, err);
    if (r < 0)
        return r;
    return let_git_share(placer, err);
}

int hand_over_volume(const struct placer *placer, const char *path, const char *owner,
                     struct error *err)
{
    char real[PATH_MAX];
    struct stat info;
    struct user user;

    if (lstat(path, &info) == 0 || errno != ENOENT)
        return 0;
    int r = user_find(owner, &user, err);
    if (r < 0)
        return r;
    return place_entry(
        placer, &(struct entry){path, S_IFDIR | 0755, user.uid, user.gid, .target = ""}, real, err);
}
