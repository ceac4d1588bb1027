#include "build/run_order.h"

#include "build/run_step.h"

int run_order_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *arguments = json_copy(progress->arguments), *value;
    const char *name;

    (void)words;
    json_object_foreach (progress_env(progress), name, value) /* an ENV beats an ARG */
        json_object_del(arguments, name);
    json_object_update(arguments, progress->stage->build_env);
    json_auto_t *order =
        json_pack("{s:O, s:o, s:s, s:s}", "argv", json_object_get(progress->step, "argv"), "env",
                  arguments, "user", json_get_text(progress->step, "user", progress_user(progress)),
                  "cwd", progress_folder(progress));
    return run_step(progress->stage, progress->tier, order, progress->may_reuse, err);
}
