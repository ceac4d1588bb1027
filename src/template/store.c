#include "template/store.h"

#include "base/io.h"
#include "jail/jail.h"

#include <sys/file.h>

/* A build's image for one step may have files of its own too, on top of its layers. */
static bool read_stack(struct image *image)
{
    struct stack *stack = &image->stack;
    const json_t *layers = json_object_get(image->manifest, "layers");

    if (json_get_int(image->manifest, "version") == IMAGE_LAYERED_VERSION) {
        if (!stack_from_json(layers, stack))
            return false;
        if (!json_is_true(json_object_get(image->manifest, IMAGE_HAS_TOP)))
            return true;
    }
    if (stack->count == STACK_MAX)
        return false;
    snprintf(stack->layers[stack->count++].text, sizeof(struct layer_name), "images/%s",
             image->id.text);
    return true;
}

static int read_manifest(struct image *image, struct error *err)
{
    json_int_t first_id = 0, size = 0;
    json_t *env = NULL;

    bool valid = json_unpack(image->manifest, "{s:I, s:I, s:o, s:s, s:s}", "first_id", &first_id,
                             "size", &size, "env", &env, "warm_up", &image->warm_up, "recipe",
                             &image->recipe) == 0 &&
                 first_id == JAIL_FIRST_ID && json_array_size(env) <= IMAGE_MAX_ENV;
    for (size_t i = 0; valid && i < json_array_size(env); i++) {
        image->env[i] = json_string_value(json_array_get(env, i));
        valid = image->env[i] && strchr(image->env[i], '=');
    }
    valid &= read_stack(image);
    image->source = json_get_text(image->manifest, "source", "");
    image->command = json_get_text(image->manifest, "command", "");
    image->user = json_get_text(image->manifest, "user", "");
    image->workdir = json_get_text(image->manifest, "workdir", "");
    image->owner = json_get_text(image->manifest, "owner", "");
    image->size_bytes = (uint64_t)size;
    return valid ? 0 : err_set(err, -EBADMSG, IMAGE_MANIFEST " is damaged");
}

int image_load_manifest(int image_fd, json_t **ret, struct error *err)
{
    int r = json_load_versioned(image_fd, IMAGE_MANIFEST, IMAGE_FORMAT_VERSION, ret, err);
    if (r != -EPROTONOSUPPORT)
        return r;
    return json_load_versioned(image_fd, IMAGE_MANIFEST, IMAGE_LAYERED_VERSION, ret, err);
}

int image_open(const struct home *home, const char *id, struct image *image, struct error *err)
{
    *image = (struct image){.fd = -1};
    snprintf(image->id.text, sizeof(image->id.text), "%s", id);
    if (path_format(image->path, "%s/images/%s", home->path, image->id.text) == 0)
        image->fd =
            open_beneath(home->fd, image->path + strlen(home->path) + 1, O_RDONLY | O_DIRECTORY);
    if (image->fd < 0 || flock(image->fd, LOCK_SH) < 0)
        return err_sys(err, "open its image");
    int r = image_load_manifest(image->fd, &image->manifest, err);
    if (r < 0)
        return r;
    return read_manifest(image, err);
}

int template_open(const struct home *home, const char *name, struct image *image, struct error *err)
{
    struct digest_hex id;

    *image = (struct image){.fd = -1};
    int r = template_resolve(home, name, &id, err);
    if (r < 0)
        return r;
    r = image_open(home, id.text, image, err);
    if (r == 0 || is_shortage(-r))
        return r;
    return err_wrap(err, r, "the template '%s' cannot be used (rebuild it with --force)", name);
}

void image_close(struct image *image)
{
    close_fd(&image->fd);
    json_decref(image->manifest);
    image->manifest = NULL;
}

bool image_has_warm_up_env(int image_fd)
{
    return faccessat(image_fd, IMAGE_WARM_UP_ENV, F_OK, 0) == 0 || errno != ENOENT;
}

int image_load_warm_up_env(const struct image *image, json_t **ret_list, struct error *err)
{
    json_auto_t *file = NULL;
    int r = 0;

    if (image_has_warm_up_env(image->fd))
        r = json_load_versioned(image->fd, IMAGE_WARM_UP_ENV, IMAGE_WARM_UP_ENV_VERSION, &file,
                                err);
    *ret_list = json_incref(json_object_get(file, "env"));
    return r;
}

int store_lock(const struct home *home, struct error *err)
{
    AUTO_CLOSE int dir = home_open_dir(home, "images", err);

    if (dir < 0)
        return dir;
    return flock(dir, LOCK_EX) < 0 ? err_sys(err, "lock the images") : take_fd(&dir);
}

int store_install(int images_fd, const char *from, const struct digest_hex *id, struct error *err)
{
    char old_saved[PATH_MAX], new_saved[PATH_MAX];

    if (renameat(images_fd, from, images_fd, id->text) == 0)
        return 0;
    path_format(old_saved, "%s/" IMAGE_SAVED, from);
    path_format(new_saved, "%s/" IMAGE_SAVED, id->text);
    if (renameat2(images_fd, from, images_fd, id->text, RENAME_EXCHANGE) < 0 ||
        (renameat(images_fd, old_saved, images_fd, new_saved) < 0 && errno != ENOENT))
        return err_sys(err, "store the image");
    return 0;
}

int store_adopt(const struct home *home, const char *path, const struct digest_hex *id,
                struct image *image, struct error *err)
{
    AUTO_CLOSE int images = store_lock(home, err);

    if (images < 0 || image_open(home, id->text, image, err) == 0)
        return MIN(images, 0);
    image_close(image);
    int r = store_install(images, path, id, err);
    if (r < 0)
        return r;
    return image_open(home, id->text, image, err);
}
