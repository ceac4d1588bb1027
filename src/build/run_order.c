#include "build/run_order.h"

#include "build/run_step.h"

int run_order_step(struct progress *progress, const json_t *words, struct error *err)
{
    const json_t *step = progress->step;

    (void)words;
    if (json_object_get(step, "mounts") || json_object_get(step, "network") ||
        json_object_get(step, "documents"))
        return err_set(err, -ENOTSUP, "this form of RUN is not supported");
    json_auto_t *order = json_pack("{s:O, s:O, s:s, s:s}", "argv", json_object_get(step, "argv"),
                                   "env", json_object_get(step, "env"), "user",
                                   json_get_text(step, "user", progress_user(progress)), "cwd",
                                   progress_folder(progress));
    return run_step(progress->stage, progress->tier, order, progress->may_reuse, err);
}
