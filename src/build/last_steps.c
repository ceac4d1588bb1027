#include "build/last_steps.h"

#include "base/text.h"
#include "build/cmd_warm_up.h"
#include "build/sdk_image.h"
#include "build/working_folder.h"

static int choose_warm_up(struct stage *stage, struct error *err)
{
    if (!json_is_true(json_object_get(stage->plan, "starts_cmd")))
        return 0;
    json_array_clear(stage->inherited_env); /* those were for the parent's command */
    return cmd_warm_up_set(stage->settings, json_get_text(stage->plan, "cmd_check", NULL), err);
}

int last_steps(struct progress *progress, struct error *err)
{
    struct stage *stage = progress->stage;
    const char *path = json_get_text(progress_env(progress), "PATH", "");

    int r = choose_warm_up(stage, err);
    if (r < 0)
        return r;
    /* Only now, so that a step can still add a `user` of its own. */
    r = progress_adjust_image(stage, "accounts", path, err);
    if (r < 0)
        return r;
    if (progress_is_e2b(progress))
        return sdk_image_finish(stage, err);
    return working_folder_give(progress, err);
}
