#include "template/finish_image.h"

#include "base/io.h"
#include "base/sparse.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "template/store.h"

#include <linux/capability.h>
#include <sys/xattr.h>

#define CAPABILITIES "security.capability"
#define ATTRIBUTES_MAX_BYTES (4 * KIB)

struct finishing {
    struct digest *digest;
    struct layer_facts *facts;
    bool is_layer;
    int origin_fd;
    json_t *linked; /* for each inode that has several names, the first of them */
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
static int shift_owner(const struct walk_entry *entry, const char *path)
{
    const struct stat *info = &entry->info;
    struct vfs_ns_cap_data capabilities;

    if (in_jail_range(info->st_uid) && in_jail_range(info->st_gid))
        return 0;
    bool has_capabilities = lgetxattr(path, CAPABILITIES, &capabilities, sizeof(capabilities)) >=
                            (ssize_t)XATTR_CAPS_SZ_2;
    if (lchown(path, shifted(info->st_uid), shifted(info->st_gid)) < 0)
        return -1;
    /* chown clears these bits. They now lead only to an id that has no rights on the host. */
    if (S_ISREG(info->st_mode) && info->st_mode & (S_ISUID | S_ISGID) &&
        chmod(path, info->st_mode & ALLPERMS) < 0)
        return -1;
    if (!has_capabilities)
        return 0;
    /* And these, which from now on count only in a jail. */
    uint32_t flags = le32toh(capabilities.magic_etc) & VFS_CAP_FLAGS_MASK;
    capabilities.magic_etc = htole32(VFS_CAP_REVISION_3 | flags);
    capabilities.rootid = htole32(JAIL_FIRST_ID);
    return lsetxattr(path, CAPABILITIES, &capabilities, sizeof(capabilities), 0);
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

struct blocks {
    struct digest data, places;
    uint64_t next_offset;
};

static int add_blocks(void *context, uint64_t offset, const uint8_t *data, size_t len)
{
    struct blocks *blocks = context;

    if (offset != blocks->next_offset) {
        digest_add_u64(&blocks->places, blocks->next_offset);
        digest_add_u64(&blocks->places, offset);
    }
    digest_add(&blocks->data, data, len);
    blocks->next_offset = offset + len;
    return 0;
}

/* Its holes cost no time. */
static int add_data(struct digest *digest, const struct walk_entry *entry)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    struct blocks blocks = {0};

    digest_init(&blocks.data);
    digest_init(&blocks.places);
    if (fd < 0 || sparse_visit(fd, add_blocks, &blocks) < 0)
        return -1;
    digest_add_str(digest, lseek(fd, 0, SEEK_HOLE) < entry->info.st_size ? "sparse" : "whole");
    digest_add_str(digest, digest_finish(&blocks.data).text);
    digest_add_str(digest, digest_finish(&blocks.places).text);
    return 0;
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
    const uint64_t inode[] = {info->st_dev, info->st_ino};
    const char *key = (const char *)inode;

    const char *first = json_string_value(json_object_getn(finishing->linked, key, sizeof(inode)));
    digest_add_str(finishing->digest, first ?: "");
    if (first)
        return 0;
    if (info->st_nlink > 1 && json_object_setn_new_nocheck(finishing->linked, key, sizeof(inode),
                                                           json_string_nocheck(entry->path)) < 0)
        return -1;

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
    if (shift_owner(entry, path) < 0 || add_attributes(finishing->digest, path) < 0 ||
        add_contents(finishing, entry) < 0)
        return err_sys(err, "seal /%s", entry->path);
    return 0;
}

static int finish_files(int root_fd, struct finishing finishing, struct error *err)
{
    json_auto_t *linked = json_object();
    char path[PATH_MAX];

    if (fchown(root_fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0 || fchmod(root_fd, 0755) < 0)
        return err_sys(err, "give the image to the ids from %u", JAIL_FIRST_ID);
    path_format(path, "/proc/self/fd/%d/.", root_fd);
    if (add_attributes(finishing.digest, path) < 0)
        return err_sys(err, "seal /");
    finishing.linked = linked;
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
