#include "build/steps.h"

#include "base/text.h"
#include "build/copy_step.h"
#include "build/from_step.h"
#include "build/run_order.h"

static int do_arg(struct progress *progress, const json_t *words, struct error *err)
{
    (void)err;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = word_at(words, i);
        size_t len = strcspn(word, "=");
        json_t *given =
            json_object_getn(json_object_get(progress->stage->plan, "arguments"), word, len);
        json_object_setn_new(progress->arguments, word, len,
                             json_incref(given)
                                 ?: word[len]
                                    ? json_string(word + len + 1)
                                    : json_incref(json_object_getn(progress->outer, word, len)));
        json_object_deln(progress->unused, word, len);
    }
    return 0;
}

static int do_env(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *env = progress_is_e2b(progress) ? progress->stage->build_env : progress_env(progress);

    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = word_at(words, i), *equals = strchr(word, '=');
        if (!equals || equals == word)
            return err_set(err, -EINVAL, "a variable needs a name");
        json_object_setn_new(env, word, (size_t)(equals - word), json_string(equals + 1));
    }
    return 0;
}

static int do_user(struct progress *progress, const json_t *words, struct error *err)
{
    (void)err;
    json_object_set(progress->stage->settings, "user", json_array_get(words, 0));
    return 0;
}

static int apply_step(struct progress *progress, struct error *err)
{
    static const struct {
        const char *type;
        int (*apply)(struct progress *progress, const json_t *words, struct error *err);
    } kinds[] = {{"FROM", from_step},      {"ARG", do_arg},         {"ENV", do_env},
                 {"USER", do_user},        {"RUN", run_order_step}, {"COPY", copy_step},
                 {"WORKDIR", workdir_step}};
    json_auto_t *words = json_array();

    progress->may_reuse &= !json_is_true(json_object_get(progress->step, "force"));
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (!str_equal(kinds[i].type, json_get_text(progress->step, "type", "")))
            continue;
        int r = progress_expand(progress, json_object_get(progress->step, "words"), words, err);
        if (r < 0)
            return r;
        return kinds[i].apply(progress, words, err);
    }
    return err_set(err, -ENOTSUP, "there is no such instruction");
}

static int apply_all(struct progress *progress, struct error *err)
{
    const json_t *plan = progress->stage->plan, *steps = json_object_get(plan, "steps");
    const char *context = json_get_text(plan, "context", NULL);
    size_t count = json_array_size(steps);

    if (context) { /* an SDK applies its own ignore file before it uploads */
        int r = ignore_load(&progress->ignore, json_get_text(plan, "source", ""), context, err);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < count; i++) {
        progress->step = json_array_get(steps, i);
        const char *text = json_get_text(progress->step, "text", "");
        say("[%zu/%zu] %.300s", i + 1, count, text);
        int r = apply_step(progress, err);
        if (r < 0)
            return err_wrap(err, r, "%.80s", text);
    }
    return 0;
}

static int finish(const struct progress *progress, struct error *err)
{
    const struct stage *stage = progress->stage;
    const char *path = json_get_text(progress_env(progress), "PATH", ""), *name;
    json_t *value;

    json_object_foreach (progress->unused, name, value)
        say("--build-arg %s was not used: the Dockerfile has no such ARG", name);
    /* Only now, so that a step can still add a `user` of its own. */
    int r = progress_adjust_image(stage, "accounts", path, err);
    if (r < 0)
        return r;
    /* E2B's users keep a build's credentials in /tmp, and expect them to go. */
    return progress_is_e2b(progress) ? progress_adjust_image(stage, "empty-tmp", NULL, err) : 0;
}

int steps_apply(struct stage *stage, const struct tier *tier, struct error *err)
{
    json_auto_t *arguments = json_object();
    json_auto_t *outer = json_object();
    json_auto_t *unused = json_copy(json_object_get(stage->plan, "arguments"));
    struct progress progress = {stage,
                                tier,
                                .arguments = arguments,
                                .outer = outer,
                                .unused = unused,
                                .may_reuse = !json_is_true(json_object_get(stage->plan, "force"))};

    int r = apply_all(&progress, err);
    if (r == 0)
        r = finish(&progress, err);
    ignore_done(&progress.ignore);
    return r;
}
