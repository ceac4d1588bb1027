/* A stage as an image: one that lasts for a step, or the one that a template gets. */
#include "base/io.h"
#include "base/walk.h"
#include "build/stage.h"
#include "jail/ids.h"

/* These two go to the guest in one message. */
#define SETTINGS_MAX_BYTES (64 * KIB)
#define WARM_UP_ENV_MAX_BYTES (56 * KIB)

static json_t *list_variables(json_t *variables)
{
    json_t *list = json_array(), *value;
    const char *name;

    json_object_foreach (variables, name, value)
        json_array_append_new(list, json_sprintf("%s=%s", name, json_string_value(value)));
    return list;
}

/* With the files that higher layers hide, since those take space too. */
static uint64_t count_bytes(const struct stage *stage)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < stage->stack.count; i++)
        bytes += stage->held[i].facts.bytes;
    return bytes;
}

static int describe(const struct stage *stage, json_t **ret_manifest, struct error *err)
{
    json_t *env = list_variables(json_object_get(stage->settings, "env"));
    json_t *manifest = *ret_manifest = json_copy(stage->settings);

    json_object_update_new(manifest, json_pack("{s:i, s:I, s:o, s:s, s:I, s:s, s:O*}", "version",
                                               IMAGE_LAYERED_VERSION, "first_id",
                                               (json_int_t)JAIL_FIRST_ID, "env", env, "recipe", "",
                                               "size", (json_int_t)count_bytes(stage), "source",
                                               json_get_text(stage->plan, "source", "?"), "owner",
                                               json_object_get(stage->plan, "owner")));
    if (json_array_size(env) > IMAGE_MAX_ENV ||
        json_dumpb(manifest, NULL, 0, 0) > SETTINGS_MAX_BYTES)
        return err_set(err, -E2BIG,
                       "a template has at most %d variables, and %d KiB of them and its warm-up",
                       IMAGE_MAX_ENV, (int)(SETTINGS_MAX_BYTES / KIB));
    if (json_object_set_new(manifest, "layers", stack_to_json(&stage->stack)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

/* Returns its descriptor. */
static int make_empty_folder(const struct stage *stage, char path[PATH_MAX], struct error *err)
{
    if (path_format(path, "%s/" STAGE_BOOT, stage->path) < 0)
        return err_sys(err, "name the image's folder");
    int r = remove_tree(AT_FDCWD, path, err);
    if (r < 0)
        return r;
    int fd = mkdir(path, 0700) < 0 ? -1 : open_dir_at(AT_FDCWD, path);
    return fd < 0 ? err_sys(err, "create %s", path) : fd;
}

int stage_make_bootable(const struct stage *stage, char *top, struct error *err)
{
    json_auto_t *manifest = NULL;
    char path[PATH_MAX];

    int r = describe(stage, &manifest, err);
    if (r < 0)
        return r;
    json_object_update_new(manifest,
                           json_pack("{s:s, s:s, s:s, s:s, s:b}", "warm_up", "", "command", "",
                                     "user", "", "workdir", "", IMAGE_HAS_TOP, top != NULL));
    AUTO_CLOSE int folder = make_empty_folder(stage, path, err);
    if (folder < 0)
        return folder;
    r = json_save(folder, IMAGE_MANIFEST, manifest, err);
    if (r < 0 || !top)
        return r;
    if (path_format(top, "%s/" STACK_FILES, path) < 0)
        return err_sys(err, "name the image's folder");
    return stage_make_root(top, err);
}

/* `ret_file` stays NULL if the warm-up command has no variables of its own. */
static int describe_warm_up_env(const struct stage *stage, json_t **ret_file, struct error *err)
{
    json_auto_t *list = json_object_get(stage->plan, "command") ? list_variables(stage->build_env)
                                                                : json_incref(stage->inherited_env);

    if (json_array_size(list) == 0)
        return 0;
    if (json_dumpb(list, NULL, 0, 0) > WARM_UP_ENV_MAX_BYTES)
        return err_set(err, -E2BIG, "a start command's variables may total %d KiB",
                       (int)(WARM_UP_ENV_MAX_BYTES / KIB));
    *ret_file = json_pack("{s:i, s:O}", "version", IMAGE_WARM_UP_ENV_VERSION, "env", list);
    return *ret_file ? 0 : err_set(err, -ENOMEM, "out of memory");
}

static int store_image(const struct stage *stage, const json_t *manifest, const json_t *warm_up_env,
                       const struct digest_hex *id, struct image *image, struct error *err)
{
    char path[PATH_MAX];

    AUTO_CLOSE int folder = make_empty_folder(stage, path, err);
    if (folder < 0)
        return folder;
    int r = warm_up_env ? json_save(folder, IMAGE_WARM_UP_ENV, warm_up_env, err) : 0;
    if (r < 0)
        return r;
    r = json_save(folder, IMAGE_MANIFEST, manifest, err);
    if (r < 0)
        return r;
    if (fsync(folder) < 0)
        return err_sys(err, "store the image");
    return store_adopt(stage->home, path, id, image, err);
}

int stage_commit(const struct stage *stage, struct image *image, struct error *err)
{
    json_auto_t *manifest = NULL;
    json_auto_t *warm_up_env = NULL;

    int r = describe(stage, &manifest, err);
    if (r < 0)
        return r;
    r = describe_warm_up_env(stage, &warm_up_env, err);
    if (r < 0)
        return r;

    json_auto_t *both = json_pack("[O, O*]", manifest, warm_up_env);
    AUTO_FREE char *text = json_dumps(both, JSON_SORT_KEYS | JSON_COMPACT);
    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    const struct digest_hex id = digest_of(text, strlen(text));
    if (image_open(stage->home, id.text, image, err) == 0)
        return 0;
    image_close(image);
    return store_image(stage, manifest, warm_up_env, &id, image, err);
}
