#include "template/finish_image.h"

#include "base/io.h"
#include "base/link_table.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "template/store.h"
#include "wire/file_capabilities.h"

#include <sys/xattr.h>

#define ATTRIBUTES_MAX_BYTES (4 * KIB)

_Static_assert(FILE_CAPABILITIES_JAIL_ROOT == JAIL_FIRST_ID, "capabilities must stay readable");

struct finishing {
    struct digest *digest;
    struct layer_facts *facts;
    bool is_layer;
    int origin_fd;
    struct link_table *links;
};

static bool in_jail_range(uint32_t id)
{
    return id - JAIL_FIRST_ID < JAIL_ID_COUNT;
}

static uint32_t shifted(uint32_t id)
{
    return in_jail_range(id) ? id : JAIL_FIRST_ID + MIN(id, JAIL_ID_COUNT - 2); /* or nobody */
}

/* chown clears a file's set-id bits and its capabilities. They come back, but now lead only to an
 * id that has no rights on the host, and count only in a jail. */
static int shift_file(const struct walk_entry *entry)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    const struct stat *info = &entry->info;
    struct file_capabilities capabilities;

    if (fd < 0 || file_capabilities_read(fd, &capabilities) < 0 ||
        fchown(fd, shifted(info->st_uid), shifted(info->st_gid)) < 0)
        return -1;
    if (info->st_mode & (S_ISUID | S_ISGID) && fchmod(fd, info->st_mode & ALLPERMS) < 0)
        return -1;
    file_capabilities_fit(&capabilities);
    return file_capabilities_write(fd, &capabilities, JAIL_FIRST_ID);
}

/* A file that is in range already is shared with the parent's image, and stays untouched. */
static int shift_owner(const struct walk_entry *entry)
{
    const struct stat *info = &entry->info;

    if (in_jail_range(info->st_uid) && in_jail_range(info->st_gid))
        return 0;
    if (S_ISREG(info->st_mode))
        return shift_file(entry);
    return fchownat(entry->dir_fd, entry->name, shifted(info->st_uid), shifted(info->st_gid),
                    AT_SYMLINK_NOFOLLOW);
}

static int add_attributes(struct digest *digest, const char *path)
{
    char names[ATTRIBUTES_MAX_BYTES], value[ATTRIBUTES_MAX_BYTES];

    ssize_t len = llistxattr(path, names, sizeof(names));
    if (len < 0 && errno != ENOTSUP)
        return -1;
    for (ssize_t at = 0; at < len; at += (ssize_t)strlen(names + at) + 1) {
        ssize_t size = lgetxattr(path, names + at, value, sizeof(value));
        if (size < 0)
            return -1;
        digest_add_str(digest, names + at);
        digest_add_u64(digest, (uint64_t)size);
        digest_add(digest, value, (size_t)size);
    }
    digest_add_str(digest, "");
    return 0;
}

/* Its holes cost no time. */
static int add_data(struct digest *digest, const struct walk_entry *entry)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);

    if (fd < 0)
        return -1;
    digest_add_str(digest, lseek(fd, 0, SEEK_HOLE) < entry->info.st_size ? "sparse" : "whole");
    return digest_add_sparse(digest, fd);
}

static bool is_inherited(const struct finishing *finishing, const struct walk_entry *entry)
{
    AUTO_CLOSE int fd = finishing->origin_fd < 0 || entry->info.st_nlink < 2
                            ? -1
                            : open_beneath(finishing->origin_fd, entry->path, O_PATH);
    struct stat old;

    return fd >= 0 && fstat(fd, &old) == 0 && old.st_ino == entry->info.st_ino &&
           old.st_dev == entry->info.st_dev;
}

static int add_file(struct finishing *finishing, const struct walk_entry *entry)
{
    const struct stat *info = &entry->info;
    const char *first_name;

    if (link_table_meet(finishing->links, entry->path, info, &first_name) < 0)
        return -1;
    digest_add_str(finishing->digest, first_name);
    if (*first_name)
        return 0;

    finishing->facts->bytes += (uint64_t)MIN(info->st_size, info->st_blocks * S_BLKSIZE);
    digest_add_u64(finishing->digest, (uint64_t)info->st_size);
    if (finishing->is_layer) {
        digest_add_u64(finishing->digest, (uint64_t)info->st_mtim.tv_sec);
        digest_add_u64(finishing->digest, (uint64_t)info->st_mtim.tv_nsec);
    }
    if (!is_inherited(finishing, entry))
        return add_data(finishing->digest, entry);
    digest_add_str(finishing->digest, "inherited");
    return 0;
}

static int add_contents(struct finishing *finishing, const struct walk_entry *entry)
{
    char target[PATH_MAX] = {0};

    if (S_ISREG(entry->info.st_mode))
        return add_file(finishing, entry);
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
    char path[PATH_MAX];

    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) &&
        !(finishing->is_layer && stack_is_whiteout(&entry->info)))
        return remove_tree(entry->dir_fd, entry->name, err);

    finishing->facts->entries++;
    digest_add_str(finishing->digest, entry->path);
    digest_add_u64(finishing->digest, mode);
    digest_add_u64(finishing->digest, shifted(entry->info.st_uid));
    digest_add_u64(finishing->digest, shifted(entry->info.st_gid));
    path_format(path, "/proc/self/fd/%d/%s", entry->dir_fd, entry->name);
    if (shift_owner(entry) < 0 || add_attributes(finishing->digest, path) < 0 ||
        add_contents(finishing, entry) < 0)
        return err_sys(err, "seal /%s", entry->path);
    return 0;
}

static int finish_files(int root_fd, struct finishing finishing, struct error *err)
{
    AUTO(link_table_done) struct link_table links = {0};
    char path[PATH_MAX];

    if (fchown(root_fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0 || fchmod(root_fd, 0755) < 0)
        return err_sys(err, "give the image to the ids from %u", JAIL_FIRST_ID);
    path_format(path, "/proc/self/fd/%d/.", root_fd);
    if (add_attributes(finishing.digest, path) < 0)
        return err_sys(err, "seal /");
    finishing.links = &links;
    return walk_tree(root_fd, "", finish_entry, &finishing, err);
}

int finish_layer(int root_fd, int origin_fd, struct digest *digest, struct layer_facts *facts,
                 struct error *err)
{
    return finish_files(root_fd, (struct finishing){digest, facts, true, origin_fd, NULL}, err);
}

int finish_image(int folder_fd, json_t *manifest, struct digest_hex *ret_id, struct error *err)
{
    AUTO_CLOSE int root = open_beneath(folder_fd, STACK_FILES, O_RDONLY | O_DIRECTORY);
    struct layer_facts facts = {0};
    struct digest digest;

    if (root < 0 || !manifest)
        return err_sys(err, "open what has been built");
    digest_init(&digest);
    int r = finish_files(root, (struct finishing){&digest, &facts, .origin_fd = -1}, err);
    if (r < 0)
        return r;
    json_object_set_new(manifest, "size", json_integer((json_int_t)facts.bytes));
    r = json_save(folder_fd, IMAGE_MANIFEST, manifest, err);
    if (r < 0)
        return r;
    if (digest_add_contents(&digest, folder_fd, IMAGE_MANIFEST) < 0 || syncfs(folder_fd) < 0)
        return err_sys(err, "store the image");
    *ret_id = digest_finish(&digest);
    return 0;
}
