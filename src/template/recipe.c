#include "template/recipe.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "jail/rootless.h"
#include "template/finish_image.h"
#include "template/store.h"

#include <signal.h>

#define RECIPE_FORMAT_VERSION 1
#define STAGING ".staging"
#define MAX_ANCESTORS 4

struct recipe {
    const char *name;
    char path[PATH_MAX];
    int fd;
    json_t *settings;
    struct image parent; /* its descriptor is -1 if there is none */
    struct digest_hex digest;
};

static void recipe_done(struct recipe *recipe)
{
    close_fd(&recipe->fd);
    json_decref(recipe->settings);
    image_close(&recipe->parent);
}

static const char *recipe_setting(const struct recipe *recipe, const char *key)
{
    const char *value = json_string_value(json_object_get(recipe->settings, key));

    return value ? value : "";
}

static int recipe_open(struct recipe *recipe, struct error *err)
{
    char recipes[PATH_MAX];

    int r = template_check_name(recipe->name, err);
    if (r < 0)
        return r;
    r = helper_path("templates", recipes, err);
    if (r < 0)
        return r;
    if (path_format(recipe->path, "%s/%s", recipes, recipe->name) == 0)
        recipe->fd = open_dir_at(AT_FDCWD, recipe->path);
    if (recipe->fd < 0)
        return err_set(
            err, -ENOENT,
            "there is no recipe for it; choose base or python, or name a Dockerfile with --file");
    return json_load_versioned(recipe->fd, "template.json", RECIPE_FORMAT_VERSION,
                               &recipe->settings, err);
}

static int add_recipe_file(void *digest, const struct walk_entry *entry, struct error *err)
{
    if (!S_ISREG(entry->info.st_mode))
        return 0;
    digest_add_str(digest, entry->path);
    if (digest_add_contents(digest, entry->dir_fd, entry->name) < 0)
        return err_sys(err, "read %s", entry->name);
    return 0;
}

static int recipe_digest(struct recipe *recipe, struct error *err)
{
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, recipe->parent.id.text);
    int r = walk_tree(recipe->fd, "", add_recipe_file, &digest, err);
    recipe->digest = digest_finish(&digest);
    return r;
}

static int run_script(const struct recipe *recipe, const char *rootfs, struct error *err)
{
    char script[PATH_MAX], parent_rootfs[PATH_MAX], enter[64];
    pid_t pid;

    if (path_format(script, "%s/build", recipe->path) < 0 ||
        path_format(parent_rootfs, "%s/rootfs", recipe->parent.path) < 0)
        return err_sys(err, "find the recipe");

    bool is_rootless = rootless_is_active();
    AUTO_CLOSE int userns = is_rootless ? rootless_for_script(err) : -1;
    if (is_rootless && userns < 0)
        return userns;
    snprintf(enter, sizeof(enter), "--user=/proc/%d/fd/%d", getpid(), userns);

    /* Ctrl-C reaches the script too. This process stays, to remove what the script leaves. */
    sighandler_t usual = signal(SIGINT, SIG_IGN);
    const char *argv[] = {"nsenter", enter,  "--preserve-credentials",
                          script,    rootfs, recipe->parent.fd < 0 ? NULL : parent_rootfs,
                          NULL};
    int r = process_start(is_rootless ? argv : argv + 3,
                          (const int[]){-1, STDERR_FILENO, STDERR_FILENO}, 0, &pid, err);
    if (r == 0)
        r = process_finish(pid, "its build script", err);
    signal(SIGINT, usual);
    return r;
}

static json_t *new_manifest(const struct recipe *recipe)
{
    json_t *env = json_array();

    json_array_extend(env, json_object_get(recipe->parent.manifest, "env"));
    json_array_extend(env, json_object_get(recipe->settings, "env"));
    return json_pack("{s:i, s:I, s:o, s:s, s:s}", "version", IMAGE_FORMAT_VERSION, "first_id",
                     (json_int_t)JAIL_FIRST_ID, "env", env, "warm_up",
                     recipe_setting(recipe, "warm_up"), "recipe", recipe->digest.text);
}

/* Seals the staged files, and moves them to the name that their contents give them. */
static int commit_image(const struct recipe *recipe, int images_fd, struct digest_hex *ret_id,
                        uint64_t *ret_bytes, struct error *err)
{
    AUTO_CLOSE int staging = open_dir_at(images_fd, STAGING);
    json_auto_t *manifest = new_manifest(recipe);

    int r = finish_image(staging, manifest, ret_id, err);
    if (r < 0)
        return r;
    *ret_bytes = (uint64_t)json_get_int(manifest, "size");
    return store_install(images_fd, STAGING, ret_id, err);
}

static int stage_and_publish(const struct home *home, const struct recipe *recipe, int images_fd,
                             uint64_t *ret_bytes, struct error *err)
{
    char rootfs[PATH_MAX];
    struct digest_hex id;

    if (mkdirat(images_fd, STAGING, 0700) < 0 ||
        path_format(rootfs, "%s/images/" STAGING "/rootfs", home->path) < 0)
        return err_sys(err, "create %s/images/" STAGING, home->path);
    int r = run_script(recipe, rootfs, err);
    if (r < 0)
        return r;
    r = commit_image(recipe, images_fd, &id, ret_bytes, err);
    if (r < 0)
        return r;
    return template_publish(home, recipe->name, &id, err);
}

static int build_image(const struct home *home, const struct recipe *recipe, int images_fd,
                       struct error *err)
{
    uint64_t began = clock_ms(), bytes = 0;
    struct error ignored;

    say("building the template '%s'", recipe->name);
    int r = store_collect(home, err);
    if (r < 0)
        return r;
    r = stage_and_publish(home, recipe, images_fd, &bytes, err);
    store_collect(home, &ignored);
    if (r < 0)
        return r;
    say("built '%s': %s in %s", recipe->name, format_size(bytes).text,
        format_duration(clock_ms() - began).text);
    return 0;
}

static bool is_up_to_date(const struct home *home, const struct recipe *recipe)
{
    AUTO_IMAGE(current);
    struct error ignored;

    return template_open(home, recipe->name, &current, &ignored) == 0 &&
           str_equal(current.recipe, recipe->digest.text);
}

static int build(const struct home *home, int images_fd, const char *name, bool force,
                 unsigned depth, struct error *err);

static int build_with_parents(const struct home *home, int images_fd, struct recipe *recipe,
                              bool force, unsigned depth, struct error *err)
{
    if (depth > MAX_ANCESTORS)
        return err_set(err, -ELOOP, "it has too many parents");
    int r = recipe_open(recipe, err);
    if (r < 0)
        return r;
    const char *parent = recipe_setting(recipe, "parent");
    if (*parent) {
        r = build(home, images_fd, parent, false, depth + 1, err);
        if (r < 0)
            return r;
        r = template_open(home, parent, &recipe->parent, err);
        if (r < 0)
            return r;
    }
    r = recipe_digest(recipe, err);
    if (r < 0)
        return r;
    if (!force && is_up_to_date(home, recipe))
        return 0;
    return build_image(home, recipe, images_fd, err);
}

static int build(const struct home *home, int images_fd, const char *name, bool force,
                 unsigned depth, struct error *err)
{
    AUTO(recipe_done) struct recipe recipe = {.name = name, .fd = -1, .parent.fd = -1};

    int r = build_with_parents(home, images_fd, &recipe, force, depth, err);
    return r < 0 ? err_wrap(err, r, "build the template '%s'", name) : 0;
}

int recipe_build(const struct home *home, const char *name, bool force, struct error *err)
{
    int r = jail_prepare(err);
    if (r < 0)
        return r;

    AUTO_CLOSE int images = store_lock(home, err);
    return images < 0 ? images : build(home, images, name, force, 0, err);
}
