#include "cluster/catalog.h"

#include "base/io.h"
#include "base/walk.h"
#include "cluster/archive.h"
#include "template/scratch.h"

#include <sys/file.h>

#define NAMES "templates/"
#define PULLED                                                                         \
    "pulled" /* in the state folder: for each name, the ETag that it was last given by \
              */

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
    if (r == 0 && (path_format(folder, "%s/image", scratch.path) < 0 || mkdir(folder, 0700) < 0))
        return err_sys(err, "create a folder for the image");
    r = r ?: archive_get(cluster, s3_key("images/%s", id->text).text, folder, NULL, err);
    if (r == 0 && syncfs(scratch.fd) < 0)
        return err_sys(err, "store the image");
    return r ?: store_adopt(home, folder, id, image, err);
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

    return template_open(home, name, &image, err) ?: catalog_put_image(cluster, home, image.id.text, err)
        ?: s3_save(cluster, s3_key(NAMES "%s", name).text, json_pack("{s:s}", "image", image.id.text), S3_ANY, NULL, err);
}

int catalog_remove(const struct cluster *cluster, const char *name, struct error *err)
{
    const struct s3_key key = s3_key(NAMES "%s", name);
    AUTO_BUFFER struct buffer unused = {0};

    int r = template_check_name(name, err) ?: s3_get(cluster, key.text, 0, &unused, NULL, err);
    if (r == -ENOENT)
        return err_set(err, r, "there is no template '%s' in the cluster's store", name);
    return r ?: s3_delete(cluster, key.text, err);
}

struct pull {
    const struct cluster *cluster;
    const struct home *home;
    int pulled_fd;
    json_t *names;
};

static int pull_one(const struct pull *pull, const char *key, const char *etag, struct error *err)
{
    const char *name = key + strlen(NAMES);
    json_auto_t *pointer = NULL;
    struct digest_hex present;
    struct etag known;
    AUTO_IMAGE(image);

    int r = template_check_name(name, err);
    if (r == 0 && read_text_at(pull->pulled_fd, name, known.text, sizeof(known.text)) == 0 &&
        str_equal(known.text, etag) && template_resolve(pull->home, name, &present, err) == 0)
        return 0;
    r = r ?: s3_load(pull->cluster, key, &pointer, NULL, err) ?: catalog_open_image(pull->cluster, pull->home, json_get_text(pointer, "image", ""), &image, err);
    AUTO_CLOSE int lock = r ?: store_lock(pull->home, err);
    r = lock < 0 ? lock : template_publish(pull->home, name, &image.id, err) ?: store_collect(pull->home, err);
    if (r == 0 && create_file_at(pull->pulled_fd, name, 0600, etag, strlen(etag)) < 0)
        r = err_sys(err, "note it");
    return r < 0 ? err_wrap(err, r, "fetch the template '%s'", name) : 0;
}

/* Its image stays for as long as it is in use. */
static int forget_if_gone(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct pull *pull = context;
    const struct s3_key key = s3_key(NAMES "%s", entry->name);

    if (json_object_get(pull->names, key.text))
        return 0;
    AUTO_CLOSE int lock = store_lock(pull->home, err);
    if (lock >= 0 && ((unlinkat(pull->home->fd, key.text, 0) < 0 && errno != ENOENT) ||
                      unlinkat(entry->dir_fd, entry->name, 0) < 0))
        return err_sys(err, "remove the template '%s'", entry->name);
    return lock < 0 ? lock : store_collect(pull->home, err);
}

int catalog_pull(const struct cluster *cluster, const struct home *home, struct error *err)
{
    AUTO_CLOSE int pulled = home_open_dir(home, PULLED, err);
    json_auto_t *names = json_object();
    struct pull pull = {cluster, home, pulled, names};
    struct error later;
    const char *key;
    json_t *facts;

    int r = pulled < 0 ? pulled : flock(pulled, LOCK_EX) < 0 ? err_sys(err, "lock " PULLED) : s3_list(cluster, NAMES, names, err) ?: walk_dir(pulled, forget_if_gone, &pull, err);
    if (r < 0)
        return r;
    json_object_foreach (names, key, facts) { /* one that is damaged holds up no other */
        int fetched = pull_one(&pull, key, json_get_text(facts, "etag", ""), r < 0 ? &later : err);
        r = r ?: fetched;
    }
    return r;
}
