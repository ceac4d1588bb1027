#include "cluster/saved_transfer.h"

#include "base/cache.h"
#include "base/io.h"
#include "base/walk.h"
#include "cluster/archive.h"
#include "cluster/catalog.h"
#include "cluster/document.h"
#include "template/scratch.h"
#include "tiers/runtime_copy.h"
#include "tiers/vm_disk.h"

#include <sys/file.h>

#define DIGEST_TOPIC "shared-file-v1"
#define MAX_SHARED (STACK_MAX + 4) /* a virtual machine has a disk for each layer */
#define COMMON_LOCK "transfer.lock"
#define SAVED_MANIFEST "manifest.json" /* which the keeper reads: see keeper/machine_save.c */

struct sender {
    const struct cluster *cluster;
    const struct home *home;
    const char *folder;
    json_t *shared; /* each such file's name, with its SHA-256 */
};

/* A name that is safe in a path and in a key: no more than a digest's digits. */
static int check_name(const char *name, struct error *err)
{
    size_t len = strlen(name);

    if (len == 0 || len >= sizeof(struct digest_hex) || strspn(name, "0123456789abcdef") != len)
        return err_set(err, -EBADMSG, "'%.80s' is not a name that saved state can have", name);
    return 0;
}

static int check_names(const struct saved *saved, const char *runtime_copy, struct error *err)
{
    int r = check_name(saved->image, err);
    if (r < 0)
        return r;
    r = check_name(saved->folder, err);
    if (r < 0 || !*runtime_copy)
        return r;
    return check_name(runtime_copy, err);
}

/* So that the sandboxes of a drain do not each move the same large things. Returns a descriptor. */
static int lock_common(const struct home *home, struct error *err)
{
    AUTO_CLOSE int fd =
        openat(home->fd, COMMON_LOCK, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return err_sys(err, "lock %s/" COMMON_LOCK, home->path);
    return take_fd(&fd);
}

static int digest_file(const struct home *home, const struct walk_entry *entry,
                       struct digest_hex *ret, struct error *err)
{
    const uint64_t identity[] = {entry->info.st_ino, (uint64_t)entry->info.st_size,
                                 (uint64_t)entry->info.st_mtim.tv_sec,
                                 (uint64_t)entry->info.st_mtim.tv_nsec};
    const struct digest_hex key = digest_of(identity, sizeof(identity));
    AUTO_BUFFER struct buffer known = {0};
    struct digest digest;

    if (cache_load(home, DIGEST_TOPIC, &key, &known) && known.len == sizeof(*ret)) {
        memcpy(ret, known.data, sizeof(*ret));
        return 0;
    }
    digest_init(&digest);
    if (digest_add_contents(&digest, entry->dir_fd, entry->name) < 0)
        return err_sys(err, "read %s", entry->name);
    *ret = digest_finish(&digest);
    cache_store(home, DIGEST_TOPIC, &key,
                &(struct buffer){.data = (uint8_t *)ret, .len = sizeof(*ret)});
    return 0;
}

static int send_if_shared(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct sender *sender = context;
    struct digest_hex hash;

    if (!S_ISREG(entry->info.st_mode) || entry->info.st_nlink < 2 ||
        json_object_size(sender->shared) == MAX_SHARED)
        return 0;
    int r = digest_file(sender->home, entry, &hash, err);
    if (r < 0)
        return r;
    json_object_set_new(sender->shared, entry->name, json_string(hash.text));
    return archive_put_once(sender->cluster, s3_key("files/%s", hash.text).text, sender->folder,
                            (const char *const[]){"--", entry->name, NULL}, NULL, err);
}

static int send_common(struct sender *sender, const struct saved *saved, const char *runtime_copy,
                       struct error *err)
{
    char path[PATH_MAX];

    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, sender->folder);
    if (fd < 0)
        return err_sys(err, "open its saved state");
    AUTO_CLOSE int lock = lock_common(sender->home, err);
    if (lock < 0)
        return lock;

    int r = catalog_put_image(sender->cluster, sender->home, saved->image, err);
    if (r < 0)
        return r;
    r = walk_dir(fd, send_if_shared, sender, err);
    if (r < 0 || !saved->memory || !*runtime_copy)
        return r;
    path_format(path, "%s/" RUNTIME_COPY_FOLDER "/%s", sender->home->path, runtime_copy);
    return archive_put_once(sender->cluster, s3_key("kits/%s", runtime_copy).text, path,
                            (const char *const[]){".", NULL}, NULL, err);
}

int saved_transfer_send(const struct cluster *cluster, const struct home *home,
                        const struct saved *saved, const char *runtime_copy, struct error *err)
{
    json_auto_t *shared = json_object();
    char folder[PATH_MAX];
    struct sender sender = {cluster, home, folder, shared};
    struct s3_key exclusions[MAX_SHARED];
    const char *members[MAX_SHARED + 2] = {0}, *name;
    size_t count = 0;
    json_t *hash;

    int r = check_names(saved, runtime_copy, err);
    if (r < 0)
        return r;
    saved_path(home, saved, folder);
    r = send_common(&sender, saved, runtime_copy, err);
    if (r < 0)
        return r;

    json_object_foreach (shared, name, hash) {
        exclusions[count] = s3_key("--exclude=./%s", name);
        members[count] = exclusions[count].text;
        count++;
    }
    members[count] = ".";
    return archive_put(cluster, s3_key("saved/%s", saved->folder).text, folder, members, shared,
                       err);
}

/* Makes the folder `fresh` from the archive, inside a new scratch folder. */
static int fetch_to_scratch(const struct cluster *cluster, const struct home *home,
                            const char *archive, struct scratch *scratch, char fresh[PATH_MAX],
                            json_t **ret_notes, struct error *err)
{
    int r = scratch_create(home, scratch, err);
    if (r < 0)
        return r;
    if (path_format(fresh, "%s/fresh", scratch->path) < 0)
        return err_sys(err, "create a folder");
    return archive_get(cluster, archive, fresh, ARCHIVE_FILES, ret_notes, err);
}

/* Gives `path` the archive's contents, whole or not at all, unless it exists. */
static int fetch_once(const struct cluster *cluster, const struct home *home, const char *archive,
                      const char *path, struct error *err)
{
    AUTO_SCRATCH(scratch);
    char fresh[PATH_MAX];

    AUTO_CLOSE int lock = lock_common(home, err);
    if (lock < 0)
        return lock;
    if (access(path, F_OK) == 0)
        return 0;

    int r = fetch_to_scratch(cluster, home, archive, &scratch, fresh, NULL, err);
    if (r < 0)
        return r;
    r = sync_tree(scratch.fd, err);
    if (r < 0)
        return r;
    if (rename(fresh, path) < 0 && errno != ENOTEMPTY)
        return err_sys(err, "store %s", path);
    return 0;
}

static int fetch_runtime_copy(const struct cluster *cluster, const struct home *home,
                              const char *runtime_copy, struct error *err)
{
    char path[PATH_MAX];

    AUTO_CLOSE int copies = home_open_dir(home, RUNTIME_COPY_FOLDER, err);
    if (copies < 0)
        return copies;
    path_format(path, "%s/" RUNTIME_COPY_FOLDER "/%s", home->path, runtime_copy);
    return fetch_once(cluster, home, s3_key("kits/%s", runtime_copy).text, path, err);
}

/* `file` and `hash` come from the store. */
static int link_shared(const struct cluster *cluster, const struct home *home,
                       const struct image *image, const char *file, const char *hash,
                       const char *folder, struct error *err)
{
    char kept[PATH_MAX];

    if (strchr(file, '/'))
        return err_set(err, -EBADMSG, "'%.80s' is not a name that saved state can have", file);
    int r = check_name(hash, err);
    if (r < 0)
        return r;
    /* With its layer, where other images find it too. */
    const struct layer_name *layer = vm_disk_layer_of(&image->stack, file);
    if (layer)
        path_format(kept, "%s/%s/shared-%s", home->path, layer->text, hash);
    else
        path_format(kept, "%s/shared-%s", image->path, hash);
    r = fetch_once(cluster, home, s3_key("files/%s", hash).text, kept, err);
    if (r < 0)
        return r;

    AUTO_CLOSE int from = open_dir_at(AT_FDCWD, kept);
    AUTO_CLOSE int to = open_dir_at(AT_FDCWD, folder);
    if (from < 0 || to < 0 || linkat(from, file, to, file, 0) < 0)
        return err_sys(err, "link %s", file);
    return 0;
}

/* The folder gets its name last, so nothing can be restored from one that was refused. */
static int fetch_folder(const struct cluster *cluster, const struct home *home,
                        const struct image *image, const char *name, const struct saved *saved,
                        struct error *err)
{
    char fresh[PATH_MAX], folder[PATH_MAX];
    json_auto_t *shared = NULL;
    AUTO_SCRATCH(scratch);
    const char *file;
    json_t *hash;

    int r = fetch_to_scratch(cluster, home, s3_key("saved/%s", name).text, &scratch, fresh, &shared,
                             err);
    if (r < 0)
        return r;
    if (json_object_size(shared) > MAX_SHARED)
        return err_set(err, -EBADMSG, "saved/%s in the cluster's store shares too many files",
                       name);
    json_object_foreach (shared, file, hash) {
        r = link_shared(cluster, home, image, file, json_string_value(hash) ?: "", fresh, err);
        if (r < 0)
            return r;
    }
    r = document_rewrite(fresh, SAVED_MANIFEST, err);
    if (r < 0)
        return r;

    saved_path(home, saved, folder);
    if ((mkdirat(image->fd, IMAGE_SAVED, 0700) < 0 && errno != EEXIST) || rename(fresh, folder) < 0)
        return err_sys(err, "store %s", folder);
    return 0;
}

int saved_transfer_fetch(const struct cluster *cluster, const struct home *home, const char *name,
                         const struct saved *saved, const char *runtime_copy, struct error *err)
{
    AUTO_IMAGE(image);

    int r = check_names(saved, runtime_copy, err);
    if (r < 0)
        return r;
    r = check_name(name, err);
    if (r < 0)
        return r;

    r = catalog_open_image(cluster, home, saved->image, &image, err);
    if (r < 0)
        return r;
    if (saved->memory && *runtime_copy) {
        r = fetch_runtime_copy(cluster, home, runtime_copy, err);
        if (r < 0)
            return r;
    }
    return fetch_folder(cluster, home, &image, name, saved, err);
}

int saved_transfer_delete(const struct cluster *cluster, const char *name, struct error *err)
{
    return archive_delete(cluster, s3_key("saved/%s", name).text, err);
}

int saved_transfer_list(const struct cluster *cluster, const json_t *record, json_t *needed,
                        struct error *err)
{
    const struct s3_key own =
        s3_key("saved/%s", json_get_text(json_object_get(record, "saved"), "bundle", ""));
    json_auto_t *index = NULL;
    const char *file;
    json_t *hash;

    json_object_update_new(
        needed, json_pack("{s:b, s:b, s:b}", own.text, true,
                          s3_key("images/%s", json_get_text(record, "image", "")).text, true,
                          s3_key("kits/%s", json_get_text(record, "kit", "")).text, true));
    int r = document_load(cluster, s3_key("%s" ARCHIVE_INDEX, own.text).text, &index, err);
    json_object_foreach (json_object_get(index, "notes"), file, hash)
        json_object_set_new(needed, s3_key("files/%s", json_string_value(hash) ?: "").text,
                            json_true());
    return r == -ENOENT ? 0 : r;
}
