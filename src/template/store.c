#include "template/store.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "wire/monitor_link.h"

#include <ctype.h>
#include <sys/file.h>

#define LINK_PREFIX "../images/"
#define DISUSE_MS 3000
#define DISUSE_RETRY_US 5000

bool template_is_our_own(const char *name)
{
    return str_equal(name, "base") || str_equal(name, "python");
}

int template_check_name(const char *name, struct error *err)
{
    size_t len = strlen(name);

    if (len > TEMPLATE_NAME_MAX || !isalnum((unsigned char)name[0]) ||
        strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") != len)
        return err_set(err, -EINVAL,
                       "'%s' is not a template name; use lowercase letters, digits, '.', '_' and "
                       "'-', as in 'cloche template ls'",
                       name);
    return 0;
}

static int ask_monitor(enum monitor_request type, const char *name, struct packet *answer,
                       struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, name);
    return monitor_ask(type, &body, answer, err);
}

static int resolve_through_monitor(const char *name, struct digest_hex *ret_id, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = ask_monitor(MONITOR_TEMPLATE_FIND, name, &answer, err);
    if (r < 0)
        return r;
    snprintf(ret_id->text, sizeof(ret_id->text), "%s", cursor_str(&answer.body));
    return 0;
}

int template_resolve(const struct home *home, const char *name, struct digest_hex *ret_id,
                     struct error *err)
{
    const size_t digits = sizeof(ret_id->text) - 1;
    char link[PATH_MAX], target[128] = {0};

    int r = template_check_name(name, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        return resolve_through_monitor(name, ret_id, err);
    path_format(link, "templates/%s", name);
    if (readlinkat(home->fd, link, target, sizeof(target) - 1) < 0) {
        if (errno != ENOENT)
            return err_sys(err, "read %s/%s", home->path, link);
        return err_set(err, -ENOENT,
                       "there is no template '%s' in %s; 'cloche template ls' lists them, and "
                       "'cloche template build' makes base and python",
                       name, home->path);
    }

    const char *id = target + strlen(LINK_PREFIX);
    if (!str_starts(target, LINK_PREFIX) || strspn(id, "0123456789abcdef") != digits || id[digits])
        return err_set(err, -EBADMSG, "%s/%s does not point to an image", home->path, link);
    memcpy(ret_id->text, id, digits + 1);
    return 0;
}

static int date_through_monitor(const char *name, int64_t *ret_ms, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = ask_monitor(MONITOR_TEMPLATE_DATE, name, &answer, err);
    if (r < 0)
        return r;
    *ret_ms = (int64_t)cursor_u64(&answer.body);
    return 0;
}

int template_date(const struct home *home, const char *name, int64_t *ret_ms, struct error *err)
{
    char link[PATH_MAX];
    struct stat info;

    int r = template_check_name(name, err);
    if (r < 0)
        return r;
    if (monitor_is_attached())
        return date_through_monitor(name, ret_ms, err);
    path_format(link, "templates/%s", name);
    if (fstatat(home->fd, link, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return err_sys(err, "look at %s/%s", home->path, link);
    *ret_ms = info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1000000;
    return 0;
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
    image->source = json_get_text(image->manifest, "source", "");
    image->command = json_get_text(image->manifest, "command", "");
    image->user = json_get_text(image->manifest, "user", "");
    image->workdir = json_get_text(image->manifest, "workdir", "");
    image->owner = json_get_text(image->manifest, "owner", "");
    image->size_bytes = (uint64_t)size;
    return valid ? 0 : err_set(err, -EBADMSG, IMAGE_MANIFEST " is damaged");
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
    int r =
        json_load_versioned(image->fd, IMAGE_MANIFEST, IMAGE_FORMAT_VERSION, &image->manifest, err);
    if (r < 0)
        return r;
    return read_manifest(image, err);
}

static int open_through_monitor(const char *name, struct image *image, struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = ask_monitor(MONITOR_TEMPLATE_OPEN, name, &answer, err);
    if (r < 0)
        return r;
    snprintf(image->id.text, sizeof(image->id.text), "%s", cursor_str(&answer.body));
    image->manifest = json_loads(cursor_str(&answer.body), 0, NULL);
    return read_manifest(image, err);
}

int template_open(const struct home *home, const char *name, struct image *image, struct error *err)
{
    struct digest_hex id;

    *image = (struct image){.fd = -1};
    if (monitor_is_attached())
        return open_through_monitor(name, image, err);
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

static int append_name(void *names, const struct walk_entry *entry, struct error *err)
{
    if (template_check_name(entry->name, err) < 0)
        return 0;
    if (json_array_append_new(names, json_string(entry->name)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int template_list(const struct home *home, json_t *names, struct error *err)
{
    if (monitor_is_attached())
        return monitor_ask_for_names(MONITOR_TEMPLATE_LIST, NULL, names, err);

    AUTO_CLOSE int dir = home_open_dir(home, "templates", err);
    if (dir < 0)
        return dir;
    return walk_dir(dir, append_name, names, err);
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

int template_publish(const struct home *home, const char *name, const struct digest_hex *id,
                     struct error *err)
{
    AUTO_CLOSE int dir = home_open_dir(home, "templates", err);
    char target[PATH_MAX];

    if (dir < 0)
        return dir;
    path_format(target, LINK_PREFIX "%s", id->text);
    unlinkat(dir, ".new", 0);
    if (symlinkat(target, dir, ".new") < 0 || renameat(dir, ".new", dir, name) < 0 ||
        fsync(dir) < 0)
        return err_sys(err, "name the template");
    return 0;
}

/* With a server, a run returns before its sandbox has let go of the image. */
static bool await_disuse(int image_fd)
{
    uint64_t deadline_ms = clock_ms() + DISUSE_MS;

    while (flock(image_fd, LOCK_EX | LOCK_NB) < 0) {
        if (clock_ms() >= deadline_ms)
            return false;
        usleep(DISUSE_RETRY_US);
    }
    return true;
}

int template_remove(const struct home *home, const char *name, struct error *err)
{
    struct digest_hex id;
    char path[PATH_MAX];

    int r = template_resolve(home, name, &id, err);
    if (r < 0)
        return r;
    path_format(path, "images/%s", id.text);
    AUTO_CLOSE int image = open_dir_at(home->fd, path);
    if (image >= 0 && !await_disuse(image))
        return err_set(err, -EBUSY,
                       "the template '%s' is in use; end its sandboxes, and stop any server that "
                       "keeps a pool of it",
                       name);
    path_format(path, "templates/%s", name);
    if (unlinkat(home->fd, path, 0) < 0)
        return err_sys(err, "remove the template '%s'", name);
    close_fd(&image);
    return store_collect(home, err);
}

struct collection {
    const struct home *home;
    json_t *names;
};

static int collect_image(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct collection *collection = context;

    for (size_t i = 0; i < json_array_size(collection->names); i++) {
        const char *name = json_string_value(json_array_get(collection->names, i));
        struct digest_hex id;
        int r = template_resolve(collection->home, name, &id, err);
        if (r < 0 || str_equal(id.text, entry->name))
            return r;
    }

    AUTO_CLOSE int image = open_dir_at(entry->dir_fd, entry->name);
    if (image >= 0 && flock(image, LOCK_EX | LOCK_NB) < 0)
        return 0;
    if (unlinkat(image, IMAGE_SAVED, AT_REMOVEDIR) < 0 && errno == ENOTEMPTY)
        return 0;
    /* The manifest goes first, so that half an image is never taken for a whole one. */
    unlinkat(image, IMAGE_MANIFEST, 0);
    return remove_tree(entry->dir_fd, entry->name, err);
}

int store_collect(const struct home *home, struct error *err)
{
    json_auto_t *names = json_array();
    AUTO_CLOSE int images = home_open_dir(home, "images", err);

    if (images < 0)
        return images;
    int r = template_list(home, names, err);
    if (r < 0)
        return r;
    return walk_dir(images, collect_image, &(struct collection){home, names}, err);
}

static int remove_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    return remove_tree(entry->dir_fd, entry->name, err);
}

int store_empty_cache(const struct home *home, struct error *err)
{
    AUTO_CLOSE int cache = open_dir_at(home->fd, STEP_CACHE);

    if (cache < 0)
        return errno == ENOENT ? 0 : err_sys(err, "open the builds' cache");
    return walk_dir(cache, remove_entry, NULL, err);
}
