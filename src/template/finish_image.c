#include "template/finish_image.h"

#include "base/io.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "template/store.h"

struct finishing {
    struct digest *digest;
    uint64_t bytes;
};

static bool in_jail_range(uint32_t id)
{
    return id - JAIL_FIRST_ID < JAIL_ID_COUNT;
}

static uint32_t shifted(uint32_t id)
{
    return in_jail_range(id) ? id : JAIL_FIRST_ID + MIN(id, JAIL_ID_COUNT - 2); /* or nobody */
}

/* A file that is in range already is shared with the parent's image, and stays untouched. */
static int shift_owner(const struct walk_entry *entry)
{
    const struct stat *info = &entry->info;

    if (in_jail_range(info->st_uid) && in_jail_range(info->st_gid))
        return 0;
    if (fchownat(entry->dir_fd, entry->name, shifted(info->st_uid), shifted(info->st_gid),
                 AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    /* chown clears these bits. They now lead only to an id that has no rights on the host. */
    if (S_ISREG(info->st_mode) && info->st_mode & (S_ISUID | S_ISGID))
        return fchmodat(entry->dir_fd, entry->name, info->st_mode & ALLPERMS, 0);
    return 0;
}

static int add_contents(struct finishing *finishing, const struct walk_entry *entry)
{
    char target[PATH_MAX] = {0};

    if (S_ISREG(entry->info.st_mode)) {
        finishing->bytes += (uint64_t)entry->info.st_size;
        digest_add_u64(finishing->digest, (uint64_t)entry->info.st_size);
        return digest_add_contents(finishing->digest, entry->dir_fd, entry->name);
    }
    if (S_ISLNK(entry->info.st_mode) &&
        readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
        return -1;
    digest_add_str(finishing->digest, target);
    return 0;
}

static int finish_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct finishing *finishing = context;
    mode_t mode = entry->info.st_mode;

    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return remove_tree(entry->dir_fd, entry->name, err);

    digest_add_str(finishing->digest, entry->path);
    digest_add_u64(finishing->digest, mode);
    digest_add_u64(finishing->digest, shifted(entry->info.st_uid));
    digest_add_u64(finishing->digest, shifted(entry->info.st_gid));
    if (shift_owner(entry) < 0 || add_contents(finishing, entry) < 0)
        return err_sys(err, "seal /%s", entry->path);
    return 0;
}

int finish_image(int folder_fd, json_t *manifest, struct digest_hex *ret_id, struct error *err)
{
    AUTO_CLOSE int root = open_beneath(folder_fd, "rootfs", O_RDONLY | O_DIRECTORY);
    struct digest digest;
    struct finishing finishing = {.digest = &digest};

    if (root < 0 || !manifest)
        return err_sys(err, "open what has been built");
    if (fchown(root, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0 || fchmod(root, 0755) < 0)
        return err_sys(err, "give the image to the ids from %u", JAIL_FIRST_ID);
    digest_init(&digest);
    int r = walk_tree(root, "", finish_entry, &finishing, err);
    json_object_set_new(manifest, "size", json_integer((json_int_t)finishing.bytes));
    if (r < 0 || (r = json_save(folder_fd, IMAGE_MANIFEST, manifest, err)) < 0)
        return r;
    if (image_has_warm_up_env(folder_fd) &&
        digest_add_contents(&digest, folder_fd, IMAGE_WARM_UP_ENV) < 0)
        return err_sys(err, "read " IMAGE_WARM_UP_ENV);
    if (digest_add_contents(&digest, folder_fd, IMAGE_MANIFEST) < 0 || syncfs(folder_fd) < 0)
        return err_sys(err, "store the image");
    *ret_id = digest_finish(&digest);
    return 0;
}
