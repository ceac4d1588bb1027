#include "cluster/saved_transfer.h"

#include "base/cache.h"
#include "base/io.h"
#include "base/walk.h"
#include "cluster/archive.h"
#include "cluster/catalog.h"
#include "template/scratch.h"
#include "tiers/runtime_copy.h"

#include <pthread.h>

#define DIGEST_TOPIC "shared-file-v1"
#define MAX_SHARED 4

/* So that the sandboxes of a drain do not each move the same large things. */
static pthread_mutex_t common_lock = PTHREAD_MUTEX_INITIALIZER;

struct sender {
    const struct cluster *cluster;
    const struct home *home;
    const char *folder;
    json_t *shared; /* each such file's name, with its SHA-256 */
};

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
    if (r == 0)
        json_object_set_new(sender->shared, entry->name, json_string(hash.text));
    return r
               ?: archive_put_once(sender->cluster, s3_key("files/%s", hash.text).text,
                                   sender->folder, (const char *const[]){"--", entry->name, NULL},
                                   err);
}

static int send_common(struct sender *sender, const struct saved *saved, const char *runtime_copy,
                       struct error *err)
{
    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, sender->folder);
    char path[PATH_MAX];

    path_format(path, "%s/" RUNTIME_COPY_FOLDER "/%s", sender->home->path, runtime_copy);
    int r = catalog_put_image(sender->cluster, sender->home, saved->image, err)
                ?: walk_dir(fd, send_if_shared, sender, err);
    return r == 0 && saved->memory && *runtime_copy
               ? archive_put_once(sender->cluster, s3_key("kits/%s", runtime_copy).text, path,
                                  (const char *const[]){".", NULL}, err)
               : r;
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

    saved_path(home, saved, folder);
    pthread_mutex_lock(&common_lock);
    int r = send_common(&sender, saved, runtime_copy, err);
    pthread_mutex_unlock(&common_lock);
    json_object_foreach (shared, name, hash) {
        exclusions[count] = s3_key("--exclude=./%s", name);
        members[count] = exclusions[count].text;
        count++;
    }
    members[count] = ".";
    return r
               ?: archive_put(cluster, s3_key("saved/%s", saved->folder).text, folder, members,
                              shared, err);
}

/* Gives `path` the archive's contents, whole or not at all, unless it exists. */
static int fetch_once(const struct cluster *cluster, const struct home *home, const char *archive,
                      const char *path, struct error *err)
{
    AUTO_SCRATCH(scratch);
    char fresh[PATH_MAX];
    int r = 0;

    pthread_mutex_lock(&common_lock);
    if (access(path, F_OK) < 0) {
        r = scratch_create(home, &scratch, err);
        if (r == 0 && (path_format(fresh, "%s/fresh", scratch.path) < 0 || mkdir(fresh, 0755) < 0))
            r = err_sys(err, "create a folder");
        r = r ?: archive_get(cluster, archive, fresh, NULL, err) ?: sync_tree(scratch.fd, err);
        if (r == 0 && rename(fresh, path) < 0 && errno != ENOTEMPTY)
            r = err_sys(err, "store %s", path);
    }
    pthread_mutex_unlock(&common_lock);
    return r;
}

static int fetch_runtime_copy(const struct cluster *cluster, const struct home *home,
                              const char *runtime_copy, struct error *err)
{
    AUTO_CLOSE int copies = home_open_dir(home, RUNTIME_COPY_FOLDER, err);
    char path[PATH_MAX];

    path_format(path, "%s/" RUNTIME_COPY_FOLDER "/%s", home->path, runtime_copy);
    return copies < 0 ? copies
                      : fetch_once(cluster, home, s3_key("kits/%s", runtime_copy).text, path, err);
}

int saved_transfer_fetch(const struct cluster *cluster, const struct home *home, const char *name,
                         const struct saved *saved, const char *runtime_copy, struct error *err)
{
    char folder[PATH_MAX], kept[PATH_MAX];
    json_auto_t *shared = NULL;
    AUTO_IMAGE(image);
    const char *file;
    json_t *hash;

    saved_path(home, saved, folder);
    AUTO_CLOSE int fd = catalog_open_image(cluster, home, saved->image, &image, err)
                            ?: saved_hold(home, saved, err);
    int r = MIN(fd, 0)
                ?: saved->memory && *runtime_copy
                   ? fetch_runtime_copy(cluster, home, runtime_copy, err)
                   : 0;
    r = r ?: archive_get(cluster, s3_key("saved/%s", name).text, folder, &shared, err);
    json_object_foreach (shared, file, hash) {
        const char *digits = json_string_value(hash) ?: "";
        path_format(kept, "%s/shared-%s", image.path, digits);
        r = r ?: fetch_once(cluster, home, s3_key("files/%s", digits).text, kept, err);
        AUTO_CLOSE int from = open_dir_at(AT_FDCWD, kept);
        if (r == 0 && linkat(from, file, fd, file, 0) < 0)
            r = err_sys(err, "link %s", file);
    }
    return r;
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
    int r = s3_load(cluster, s3_key("%s" ARCHIVE_INDEX, own.text).text, &index, NULL, err);
    json_object_foreach (json_object_get(index, "notes"), file, hash)
        json_object_set_new(needed, s3_key("files/%s", json_string_value(hash) ?: "").text,
                            json_true());
    return r == -ENOENT ? 0 : r;
}
