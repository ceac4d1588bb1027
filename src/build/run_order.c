#include "build/run_order.h"

#include "base/io.h"
#include "build/run_step.h"

#define SCRIPTS "/dev/pipes/" /* where Docker has them */
#define CACHE_VARIABLE "XDG_CACHE_HOME"
#define OUR_CACHE "/tmp/.cache"
#define USUAL_CACHE "/.cache"

/* Our own templates send programs' caches to /tmp, which would leave a mount on ~/.cache/pip
 * unused. */
static void follow_cache_mount(const struct progress *progress, json_t *order)
{
    json_t *env = json_object_get(order, "env"), *mount;
    size_t i;

    if (!str_equal(json_get_text(progress_env(progress), CACHE_VARIABLE, ""), OUR_CACHE))
        return;
    json_array_foreach (json_object_get(order, "mounts"), i, mount) {
        const char *target = json_get_text(mount, "target", "");
        const char *found = strstr(target, USUAL_CACHE);
        if (*target == '/' && found && path_is_within(found, USUAL_CACHE) &&
            str_equal(json_get_text(mount, "type", ""), "cache"))
            json_object_update_missing_new(env, json_pack("{s:s%+}", CACHE_VARIABLE, target,
                                                          (size_t)(found - target), USUAL_CACHE));
    }
}

/* A here-document that begins with #! is shown to the step as a program, which is then run. */
static int add_script(json_t *order, const json_t *document, struct error *err)
{
    json_auto_t *path = json_sprintf(SCRIPTS "%s", json_get_text(document, "name", ""));
    json_t *mount = json_pack("{s:s, s:O, s:O, s:b}", "type", "script", "target", path, "text",
                              json_object_get(document, "text"), "readonly", true);

    if (json_array_append_new(json_object_get(order, "mounts"), mount) < 0 ||
        json_object_set_new(order, "argv", json_pack("[O]", path)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int run_order_step(struct progress *progress, const json_t *words, struct error *err)
{
    const json_t *step = progress->step;
    const json_t *script = json_array_get(json_object_get(step, "documents"), 0);
    json_auto_t *order = json_pack(
        "{s:O*, s:O, s:s, s:s, s:O*, s:O*, s:o}", "argv", json_object_get(step, "argv"), "env",
        json_object_get(step, "env"), "user", json_get_text(step, "user", progress_user(progress)),
        "cwd", progress_folder(progress), "network", json_object_get(step, "network"), "proxies",
        json_object_get(step, "proxies"), "mounts",
        json_copy(json_object_get(step, "mounts")) ?: json_array());

    (void)words;
    int r = script ? add_script(order, script, err) : 0;
    if (r < 0)
        return r;
    follow_cache_mount(progress, order);
    return run_step(progress, order, err);
}
