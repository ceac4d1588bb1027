#include "build/from_step.h"

#include "base/text.h"
#include "build/pull.h"
#include "build/sdk_image.h"
#include "template/store.h"

static int from_template(struct stage *stage, const char *name, struct error *err)
{
    static const char *const inherited[] = {"warm_up", "command", "user", "workdir"};
    AUTO_IMAGE(parent);

    int r = template_open(stage->home, name, &parent, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
        json_object_set(stage->settings, inherited[i],
                        json_object_get(parent.manifest, inherited[i]));
    json_object_set_new(stage->settings, "config",
                        json_deep_copy(json_object_get(parent.manifest, "config")));
    for (const char **variable = parent.env; *variable; variable++)
        json_object_setn_new(json_object_get(stage->settings, "env"), *variable,
                             strcspn(*variable, "="), json_string(strchr(*variable, '=') + 1));
    r = image_load_warm_up_env(&parent, &stage->inherited_env, err);
    if (r < 0)
        return r;
    return stage_take_image(stage, &parent, err);
}

int from_source(struct stage *stage, const char *source, const char *kind, struct error *err)
{
    struct digest_hex ignored;

    bool is_template = *kind ? str_equal(kind, "template")
                             : template_is_our_own(source) ||
                                   template_resolve(stage->home, source, &ignored, err) == 0;
    if (is_template)
        return from_template(stage, source, err);
    if (str_equal(source, "scratch"))
        return 0;
    return pull_image(stage, source, !str_equal(kind, "import"), err);
}

int from_step(struct progress *progress, const json_t *words, struct error *err)
{
    const char *kind = json_get_text(progress->step, "kind", "");
    struct stage *stage = progress->stage;

    int r = from_source(stage, json_text_at(words, 0), kind, err);
    if (r < 0)
        return r;
    progress_ensure_path(progress);
    r = progress_is_e2b(progress) ? sdk_image_begin(stage, err) : 0;
    if (r < 0)
        return r;
    return progress_adjust_image(stage, "prepare", NULL, err);
}
