#include "cluster/catalog.h"

#include "base/io.h"
#include "cluster/archive.h"
#include "cluster/document.h"
#include "template/scratch.h"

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
