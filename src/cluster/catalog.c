#include "cluster/catalog.h"

#include "base/io.h"
#include "cluster/archive.h"
#include "cluster/document.h"
#include "template/scratch.h"

/* An image of version 1 is its own one layer, and its archive serves as both. */
static int put_folder(const struct cluster *cluster, const struct home *home, const char *name,
                      json_t *notes, struct error *err)
{
    static const char *const parts[] = {IMAGE_MANIFEST, STACK_FILES, IMAGE_WARM_UP_ENV};
    const char *members[ARRAY_LEN(parts) + 1] = {0};
    char path[PATH_MAX];
    size_t count = 0;

    AUTO_CLOSE int fd = open_dir_at(home->fd, name);
    if (fd < 0 || path_format(path, "%s/%s", home->path, name) < 0)
        return err_sys(err, "open %s/%s", home->path, name);
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (faccessat(fd, parts[i], F_OK, 0) == 0 || errno != ENOENT)
            members[count++] = parts[i];
    }
    return archive_put_once(cluster, name, path, members, notes, err);
}

int catalog_put_image(const struct cluster *cluster, const struct home *home, const char *id,
                      struct error *err)
{
    const struct s3_key name = s3_key("images/%s", id);
    AUTO_IMAGE(image);

    int r = image_open(home, id, &image, err);
    for (size_t i = 0; r == 0 && i < image.stack.count; i++)
        r = put_folder(cluster, home, image.stack.layers[i].text, NULL, err);
    if (r < 0 || str_equal(image.stack.layers[0].text, name.text))
        return r;

    /* Last, and with its layers' names where a collection can read them. */
    json_auto_t *notes = json_pack("{s:o}", "layers", stack_to_json(&image.stack));
    return put_folder(cluster, home, name.text, notes, err);
}

int catalog_list_layers(const struct cluster *cluster, const char *id, json_t *needed,
                        struct error *err)
{
    json_auto_t *index = NULL;
    struct stack stack;

    int r = document_load(cluster, s3_key("images/%s" ARCHIVE_INDEX, id).text, &index, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    stack_from_json(json_object_get(json_object_get(index, "notes"), "layers"), &stack);
    for (size_t i = 0; i < stack.count; i++) {
        if (json_object_set_new(needed, stack.layers[i].text, json_true()) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

static int fetch_folder(const struct cluster *cluster, const struct home *home, const char *name,
                        struct scratch *scratch, char folder[PATH_MAX], struct error *err)
{
    int r = scratch_create(home, scratch, err);
    if (r < 0)
        return r;
    if (path_format(folder, "%s/image", scratch->path) < 0)
        return err_sys(err, "create a folder for the image");

    r = archive_get(cluster, name, folder,
                    str_starts(name, STACK_FOLDER) ? ARCHIVE_LAYER : ARCHIVE_IMAGE, NULL, err);
    if (r < 0)
        return r;
    r = document_rewrite(folder, IMAGE_MANIFEST, err);
    if (r < 0)
        return r;
    r = document_rewrite(folder, IMAGE_WARM_UP_ENV, err);
    if (r < 0)
        return r;
    return syncfs(scratch->fd) < 0 ? err_sys(err, "store the image") : 0;
}

/* Returns a descriptor that keeps it. */
static int obtain_layer(const struct cluster *cluster, const struct home *home,
                        const struct layer_name *name, struct error *err)
{
    struct layer_facts facts;
    char folder[PATH_MAX];
    AUTO_SCRATCH(scratch);

    int held = stack_hold_layer(home, name, &facts, err);
    if (held >= 0)
        return held;
    int r = fetch_folder(cluster, home, name->text, &scratch, folder, err);
    if (r < 0)
        return r;
    if (str_starts(name->text, STACK_FOLDER))
        return stack_adopt_layer(home, folder, name, &facts, err);

    AUTO_IMAGE(image);
    struct digest_hex id;
    snprintf(id.text, sizeof(id.text), "%s", basename(name->text));
    r = store_adopt(home, folder, &id, &image, err);
    return r < 0 ? r : take_fd(&image.fd);
}

struct holds {
    int fds[STACK_MAX];
    size_t count;
};

static void holds_done(struct holds *holds)
{
    close_fds(holds->fds, holds->count);
}

/* The image comes into the store last, so one that is there has all of its layers. */
static int fetch_image(const struct cluster *cluster, const struct home *home,
                       const struct digest_hex *id, struct image *image, struct error *err)
{
    AUTO(holds_done) struct holds holds = {0};
    json_auto_t *manifest = NULL;
    AUTO_SCRATCH(scratch);
    char folder[PATH_MAX];
    struct stack stack;

    int r = fetch_folder(cluster, home, s3_key("images/%s", id->text).text, &scratch, folder, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, folder);
    r = image_load_manifest(fd, &manifest, err);
    if (r < 0)
        return r;
    stack_from_json(json_object_get(manifest, "layers"), &stack);
    for (size_t i = 0; i < stack.count; i++) {
        int held = obtain_layer(cluster, home, &stack.layers[i], err);
        if (held < 0)
            return held;
        holds.fds[holds.count++] = held;
    }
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
