#include "cluster/catalog.h"

#include "base/io.h"
#include "base/walk.h"
#include "cluster/archive.h"
#include "cluster/document.h"
#include "template/scratch.h"

#include <sys/file.h>

#define NAMES "templates/"
/* In the state folder: for each name, the ETag that it had when it was last fetched. */
#define PULLED "pulled"

int catalog_put_image(const struct cluster *cluster, const struct home *home, const char *id,
                      struct error *err)
{
    AUTO_IMAGE(image);

    int r = image_open(home, id, &image, err);
    if (r < 0)
        return r;
    const char *const members[] = {
        IMAGE_MANIFEST, "rootfs", image_has_warm_up_env(image.fd) ? IMAGE_WARM_UP_ENV : NULL, NULL};
    return archive_put_once(cluster, s3_key("images/%s", id).text, image.path, members, err);
}

static int fetch_image(const struct cluster *cluster, const struct home *home,
                       const struct digest_hex *id, struct image *image, struct error *err)
{
    AUTO_SCRATCH(scratch);
    char folder[PATH_MAX];

    int r = scratch_create(home, &scratch, err);
    if (r < 0)
        return r;
    if (path_format(folder, "%s/image", scratch.path) < 0)
        return err_sys(err, "create a folder for the image");

    r = archive_get(cluster, s3_key("images/%s", id->text).text, folder, ARCHIVE_IMAGE, NULL, err);
    if (r < 0)
        return r;
    r = document_rewrite(folder, IMAGE_MANIFEST, err);
    if (r < 0)
        return r;
    r = document_rewrite(folder, IMAGE_WARM_UP_ENV, err);
    if (r < 0)
        return r;
    if (syncfs(scratch.fd) < 0)
        return err_sys(err, "store the image");
    return store_adopt(home, folder, id, image, err);
}

int catalog_open_image(const struct cluster *cluster, const struct home *home, const char *id,
                       struct image *image, struct error *err)
{
    struct digest_hex name;

    snprintf(name.text, sizeof(name.text), "%s", id);
    if (strspn(id, "0123456789abcdef") != sizeof(name.text) - 1)
        return err_set(err, -EBADMSG, "the cluster's store names no image");
    if (image_open(home, name.text, image, err) == 0)
        return 0;
    image_close(image);
    return fetch_image(cluster, home, &name, image, err);
}

int catalog_push(const struct cluster *cluster, const struct home *home, const char *name,
                 struct error *err)
{
    AUTO_IMAGE(image);

    int r = template_open(home, name, &image, err);
    if (r < 0)
        return r;
    r = catalog_put_image(cluster, home, image.id.text, err);
    if (r < 0)
        return r;
    return s3_save(cluster, s3_key(NAMES "%s", name).text,
                   json_pack("{s:s}", "image", image.id.text), S3_ANY, NULL, err);
}

int catalog_remove(const struct cluster *cluster, const char *name, struct error *err)
{
    const struct s3_key key = s3_key(NAMES "%s", name);
    AUTO_BUFFER struct buffer unused = {0};

    int r = template_check_name(name, err);
    if (r < 0)
        return r;

    r = s3_get(cluster, key.text, 0, &unused, NULL, err);
    if (r == -ENOENT)
        return err_set(err, r, "there is no template '%s' in the cluster's store", name);
    if (r < 0)
        return r;
    return s3_delete(cluster, key.text, err);
}

int catalog_digest(const struct cluster *cluster, struct digest_hex *ret_digest, struct error *err)
{
    json_auto_t *names = json_object();
    struct digest digest;
    const char *key;
    json_t *facts;

    int r = s3_list(cluster, NAMES, names, err);
    if (r < 0)
        return r;

    digest_init(&digest);
    json_object_foreach (names, key, facts) {
        digest_add_str(&digest, key);
        digest_add_str(&digest, json_get_text(facts, "etag", ""));
    }
    *ret_digest = digest_finish(&digest);
    return 0;
}

struct pull {
    const struct cluster *cluster;
    const struct home *home;
    int pulled_fd;
    json_t *names;
};

static bool is_current(const struct pull *pull, const char *name, const char *etag)
{
    struct digest_hex present;
    struct error ignored;
    struct etag known;

    return read_text_at(pull->pulled_fd, name, known.text, sizeof(known.text)) == 0 &&
           str_equal(known.text, etag) &&
           template_resolve(pull->home, name, &present, &ignored) == 0;
}

static int publish(const struct home *home, const char *name, const struct image *image,
                   struct error *err)
{
    AUTO_CLOSE int lock = store_lock(home, err);
    if (lock < 0)
        return lock;

    int r = template_publish(home, name, &image->id, err);
    if (r < 0)
        return r;
    return store_collect(home, err);
}

static int pull_one(const struct pull *pull, const char *name, const char *etag, struct error *err)
{
    json_auto_t *pointer = NULL;
    AUTO_IMAGE(image);

    int r = template_check_name(name, err);
    if (r < 0 || is_current(pull, name, etag))
        return r;

    r = document_load(pull->cluster, s3_key(NAMES "%s", name).text, &pointer, err);
    if (r < 0)
        return r;
    r = catalog_open_image(pull->cluster, pull->home, json_get_text(pointer, "image", ""), &image,
                           err);
    if (r < 0)
        return r;
    r = publish(pull->home, name, &image, err);
    if (r < 0)
        return r;
    if (create_file_at(pull->pulled_fd, name, 0600, etag, strlen(etag)) < 0)
        return err_sys(err, "note it");
    return 0;
}

/* One that is damaged holds up no other. Returns the first failure. */
static int pull_each(const struct pull *pull, struct error *err)
{
    int first_failure = 0;
    const char *key;
    json_t *facts;

    json_object_foreach (pull->names, key, facts) {
        const char *name = key + strlen(NAMES);
        struct error reason;
        int r = pull_one(pull, name, json_get_text(facts, "etag", ""), &reason);
        if (r < 0 && first_failure == 0)
            first_failure = err_set(err, r, "fetch the template '%s': %s", name, reason.text);
    }
    return first_failure;
}

/* Its image stays for as long as it is in use. */
static int forget_if_gone(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct pull *pull = context;
    const struct s3_key key = s3_key(NAMES "%s", entry->name);

    if (json_object_get(pull->names, key.text))
        return 0;
    AUTO_CLOSE int lock = store_lock(pull->home, err);
    if (lock < 0)
        return lock;
    if ((unlinkat(pull->home->fd, key.text, 0) < 0 && errno != ENOENT) ||
        unlinkat(entry->dir_fd, entry->name, 0) < 0)
        return err_sys(err, "remove the template '%s'", entry->name);
    return store_collect(pull->home, err);
}

int catalog_pull(const struct cluster *cluster, const struct home *home, struct error *err)
{
    AUTO_CLOSE int pulled = home_open_dir(home, PULLED, err);
    json_auto_t *names = json_object();
    struct pull pull = {cluster, home, pulled, names};

    if (pulled < 0)
        return pulled;
    if (flock(pulled, LOCK_EX) < 0)
        return err_sys(err, "lock " PULLED);

    int r = s3_list(cluster, NAMES, names, err);
    if (r < 0)
        return r;
    r = walk_dir(pulled, forget_if_gone, &pull, err);
    if (r < 0)
        return r;
    return pull_each(&pull, err);
}
