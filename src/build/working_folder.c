#include "build/working_folder.h"

#include "base/io.h"
#include "base/text.h"
#include "build/dockerfile.h"
#include "build/image_config.h"
#include "wire/system_folders.h"

static const char *named_user(const struct progress *progress)
{
    return json_get_text(progress->stage->settings, "user", "");
}

/* Follows the steps after `index`. False if one of them would notice the change of owner, or if
 * only its variables could tell. */
static bool foresee_folder(const struct progress *progress, size_t index, char path[PATH_MAX])
{
    const json_t *steps = json_object_get(progress->stage->plan, "steps"), *step;
    char before[PATH_MAX];

    if (path_format(path, "%s", progress_folder(progress)) < 0)
        return false;
    while ((step = json_array_get(steps, ++index)) && !step_is(step, "FROM")) {
        const char *word = json_text_at(json_object_get(step, "words"), 0);
        if (step_is(step, "RUN") || step_is(step, "USER"))
            return false;
        if (!step_is(step, "WORKDIR"))
            continue;
        path_format(before, "%s", *word == '/' ? "" : path);
        if (strpbrk(word, DOCKERFILE_SPECIALS) || path_format(path, "%s/%s", before, word) < 0)
            return false;
    }
    path_simplify(path);
    return !folder_is_systems(path);
}

/* Not for a RUN, which would then leave the cache whenever another RUN is added after it. */
void working_folder_give_early(struct progress *progress, size_t index, struct early_gift *gift)
{
    struct stage *stage = progress->stage;
    const json_t *step = json_array_get(json_object_get(stage->plan, "steps"), index);

    if ((!step_is(step, "COPY") && !step_is(step, "ADD")) || progress_is_e2b(progress) ||
        progress->scope->first != (size_t)json_get_int(stage->plan, "target") ||
        *named_user(progress) || !foresee_folder(progress, index, gift->path))
        return;
    gift->words[0] = "workdir";
    gift->words[1] = gift->path;
    gift->words[2] = NULL;
    stage->ending = gift->words;
    digest_add_str(&stage->history, gift->words[0]);
    digest_add_str(&stage->history, gift->path);
}

static int make_volumes(struct progress *progress, struct error *err)
{
    const json_t *volumes = json_object_get(image_config_of(progress->stage->settings), "volumes");
    const char *owner = *named_user(progress) ? named_user(progress) : "user";
    char path[PATH_MAX];

    if (json_array_size(volumes) > IMAGE_CONFIG_MAX_VOLUMES)
        return err_set(err, -E2BIG, "there are more than %d volumes", IMAGE_CONFIG_MAX_VOLUMES);
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        if (path_format(path, "/%s", json_text_at(volumes, i)) < 0)
            return err_sys(err, "read a volume's path");
        path_simplify(path);
        const char *const words[] = {"volume", path, owner, NULL};
        int r = folder_is_covered(path) ? 0 : stage_adjust(progress->stage, words, err);
        if (r < 0)
            return err_wrap(err, r, "VOLUME %.200s", path);
    }
    return 0;
}

int working_folder_give(struct progress *progress, struct error *err)
{
    char path[PATH_MAX];

    int r = make_volumes(progress, err);
    if (r < 0 || *named_user(progress))
        return r;
    r = progress_path(progress, ".", path, err);
    if (r < 0)
        return r;
    if (!folder_is_systems(path))
        return progress_adjust_image(progress->stage, "workdir", path, err);
    if (!str_equal(path, "/") && !str_equal(path, "/tmp") && !str_equal(path, "/var/tmp"))
        say("%.200s stays root's, and commands run as 'user'; add USER root to work there", path);
    return 0;
}
