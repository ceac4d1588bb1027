/* A plan's steps are one list, in which each FROM begins a stage. The target is built first, and
 * each stage builds those that it uses before its own first step, so no other stage is touched. */
#include "build/steps.h"

#include "base/text.h"
#include "build/copy_step.h"
#include "build/dockerfile_child.h"
#include "build/from_step.h"
#include "build/image_config.h"
#include "build/last_steps.h"
#include "build/reference.h"
#include "build/run_order.h"
#include "build/setting_steps.h"
#include "build/working_folder.h"
#include "template/store.h"

#define MAX_TRIGGERS 256

/* A stage of the Dockerfile, or an image or a template that a step reads. */
struct part {
    struct part *next;
    ssize_t first; /* the index of its FROM, or -1 */
    char *source;  /* if it has no FROM */
    struct stage stage;
    struct scope scope;
};

static const json_t *steps_of(const struct progress *progress)
{
    return json_object_get(progress->stage->plan, "steps");
}

static void scope_begin(struct scope *scope, size_t first)
{
    *scope = (struct scope){.first = first, .arguments = json_object(), .from_env = json_object()};
}

static void scope_done(struct scope *scope)
{
    json_decref(scope->arguments);
    json_decref(scope->from_env);
}

static void parts_free(struct part *part)
{
    for (struct part *next; part; part = next) {
        next = part->next;
        stage_done(&part->stage);
        scope_done(&part->scope);
        free(part->source);
        free(part);
    }
}

static int build_stage(struct progress *progress, struct error *err);

static int make_part(struct progress *progress, struct part *part, struct error *err)
{
    struct stage *stage = progress->stage;
    struct scope *scope = progress->scope;
    const json_t *step = progress->step;

    int r = stage_begin(&part->stage, stage->home, stage->plan, err);
    if (r < 0)
        return r;
    if (part->source)
        return from_source(&part->stage, part->source, "", err);
    progress->stage = &part->stage;
    progress->scope = &part->scope;
    r = build_stage(progress, err);
    progress->stage = stage;
    progress->scope = scope;
    progress->step = step;
    return r;
}

/* Makes it, the first time. `source` counts only if `first` is -1. */
static int need_part(struct progress *progress, ssize_t first, const char *source,
                     struct part **ret_part, struct error *err)
{
    for (struct part *part = progress->parts; part; part = part->next) {
        *ret_part = part;
        if (part->first == first && (first >= 0 || str_equal(part->source, source)))
            return 0;
    }
    struct part *part = malloc(sizeof(*part));
    if (!part)
        return err_set(err, -ENOMEM, "out of memory");
    *part = (struct part){progress->parts, first, first < 0 ? strdup(source) : NULL,
                          .stage.budget_fd = -1};
    scope_begin(&part->scope, (size_t)first);
    *ret_part = progress->parts = part;
    if (first < 0 && !part->source)
        return err_set(err, -ENOMEM, "out of memory");
    return make_part(progress, part, err);
}

/* Whoever made the base image wrote its triggers, and may not choose among the host's files or
 * other owners' templates. */
static int check_triggers_source(const struct home *home, const char *source, struct error *err)
{
    struct reference reference;
    AUTO_IMAGE(image);

    bool is_allowed = template_open(home, source, &image, err) == 0
                          ? !*image.owner
                          : reference_parse(source, &reference, err) == 0 && !*reference.path;
    if (!is_allowed)
        return err_set(err, -EPERM,
                       "a trigger can read only a stage, a registry's image or one of the "
                       "operator's templates, and '%.100s' is none of those",
                       source);
    return 0;
}

int steps_source(struct progress *progress, const char *from, struct stage **ret_stage,
                 struct error *err)
{
    const json_t *steps = steps_of(progress);
    ssize_t first = dockerfile_find_stage(steps, from, progress->scope->first, true);
    struct part *part = NULL;

    if (first < 0 && dockerfile_find_stage(steps, from, json_array_size(steps), true) >= 0)
        return err_set(err, -EINVAL, "the stage '%s' must come before the one that uses it", from);
    int r = first < 0 && progress->scope->is_in_trigger
                ? check_triggers_source(progress->stage->home, from, err)
                : 0;
    if (r < 0)
        return r;
    r = need_part(progress, first, from, &part, err);
    if (r < 0)
        return first < 0 ? err_wrap(err, r, "%.200s", from) : r;
    *ret_stage = &part->stage;
    return 0;
}

/* All of a step's words see the variables as they were before it. An ARG's default is not looked
 * at if it has been given a value. */
static int expand(const struct progress *progress, const json_t *step, json_t **ret_step,
                  struct error *err)
{
    const char *word = json_text_at(json_object_get(step, "words"), 0);
    const json_t *arguments = json_object_get(progress->stage->plan, "arguments");
    int len = (int)strcspn(word, "=");
    const char *given = json_string_value(json_object_getn(arguments, word, (size_t)len));

    if (step_is(step, "ARG") && given) {
        *ret_step = json_pack("{s:s, s:[o]}", "type", "ARG", "words",
                              json_sprintf("%.*s=%s", len, word, given));
        return *ret_step ? 0 : err_set(err, -ENOMEM, "out of memory");
    }
    json_auto_t *variables = json_copy(progress_env(progress));
    json_object_update(variables, progress->scope->arguments);
    json_object_update(variables, progress->stage->build_env);
    return dockerfile_expand_confined(step, variables, ret_step, err);
}

static int apply_step(struct progress *progress, const json_t *step, struct error *err)
{
    /* Those with no function describe an image to its readers, and change nothing in it. */
    static const struct kind {
        const char *type;
        int (*apply)(struct progress *progress, const json_t *words, struct error *err);
        size_t least_words, most_words;
    } kinds[] = {
        {"ADD", copy_step, 1, SIZE_MAX},
        {"ARG", arg_step, 1, 1},
        {"CMD", cmd_step, 0, 0},
        {"COPY", copy_step, 1, SIZE_MAX},
        {"ENTRYPOINT", entrypoint_step, 0, 0},
        {"ENV", env_step, 0, SIZE_MAX},
        {"EXPOSE", NULL, 0, SIZE_MAX},
        {"HEALTHCHECK", healthcheck_step, 0, 0},
        {"LABEL", NULL, 0, SIZE_MAX},
        {"MAINTAINER", NULL, 0, 0},
        {"ONBUILD", onbuild_step, 0, 0},
        {"RUN", run_order_step, 0, 0},
        {"SHELL", shell_step, 0, 0},
        {"STOPSIGNAL", NULL, 1, 1},
        {"USER", user_step, 1, 1},
        {"VOLUME", volume_step, 0, SIZE_MAX},
        {"WORKDIR", workdir_step, 1, 1},
        {0},
    };
    size_t count = json_array_size(json_object_get(step, "words"));
    const struct kind *kind = kinds;
    json_auto_t *expanded = NULL;

    while (kind->type && !step_is(step, kind->type))
        kind++;
    if (!kind->type || count < kind->least_words || count > kind->most_words)
        return err_set(err, -ENOTSUP, "there is no such instruction");
    progress->may_reuse &= !json_is_true(json_object_get(step, "force"));
    int r = expand(progress, step, &expanded, err);
    if (r < 0 || !kind->apply)
        return r;
    if (step_is(step, "RUN"))
        settings_complete_run(progress, expanded);
    progress->step = expanded;
    r = kind->apply(progress, json_object_get(expanded, "words"), err);
    progress->step = NULL;
    return r;
}

/* The parser has reported these already, but for the stages that only a trigger needs. */
static int check_supported(const json_t *step, struct error *err)
{
    const char *refusal = json_get_text(step, "refusal", NULL);

    return refusal ? err_set(err, -ENOTSUP, "%s", refusal) : 0;
}

/* Names the step, unless its failure lies in another stage and has been named there. */
static int blame(struct progress *progress, const json_t *step, int r, struct error *err)
{
    if (progress->has_blamed)
        return r;
    progress->has_blamed = true;
    err_wrap(err, r, "%.80s", json_get_text(step, "text", ""));
    return json_get_int(step, "line") > 0
               ? err_wrap(err, r, "line %lld", json_get_int(step, "line"))
               : r;
}

static int run_trigger(struct progress *progress, const char *text, struct error *err)
{
    json_auto_t *parsed = json_object();
    const json_t *step;
    size_t index;

    int r = dockerfile_parse_confined(&(struct dockerfile_source){text, .is_trigger = true},
                                      "ONBUILD", parsed, err);
    if (r < 0)
        return r;
    json_array_foreach (json_object_get(parsed, "steps"), index, step) {
        say("ONBUILD %.300s", json_get_text(step, "text", ""));
        r = check_supported(step, err);
        if (r == 0)
            r = apply_step(progress, step, err);
        if (r < 0)
            return err_wrap(err, r, "ONBUILD %.80s", json_get_text(step, "text", ""));
    }
    return 0;
}

static bool are_triggers_off(const struct progress *progress)
{
    static const char name[] = "BUILDKIT_DISABLE_ONBUILD";
    const json_t *arguments = json_object_get(progress->stage->plan, "arguments");
    const char *value = json_get_text(arguments, name, json_get_text(progress->outer, name, ""));

    json_object_del(progress->unused, name);
    return *value && strchr("1tT", *value);
}

/* The base's triggers run once, and the next build does not inherit them. */
static int run_triggers(struct progress *progress, struct error *err)
{
    json_t *config = image_config_of(progress->stage->settings);
    json_auto_t *triggers = json_incref(json_object_get(config, "onbuild"));
    int r = 0;

    json_object_del(config, "onbuild");
    if (are_triggers_off(progress) || json_array_size(triggers) == 0)
        return 0;
    if (progress_is_e2b(progress)) {
        say("its ONBUILD triggers are left out, since an SDK's build has no context");
        return 0;
    }
    if (json_array_size(triggers) > MAX_TRIGGERS)
        return err_set(err, -E2BIG, "it has more than %d ONBUILD triggers", MAX_TRIGGERS);
    progress->scope->is_in_trigger = true;
    for (size_t i = 0; r == 0 && i < json_array_size(triggers); i++)
        r = run_trigger(progress, json_text_at(triggers, i), err);
    progress->scope->is_in_trigger = false;
    return r;
}

static int from_stage(struct progress *progress, const struct part *base, struct error *err)
{
    json_object_update(progress->scope->arguments, base->scope.arguments);
    json_object_update(progress->scope->from_env, base->scope.from_env);
    return stage_take_stage(progress->stage, &base->stage, err);
}

static void announce(const struct progress *progress, size_t index)
{
    say("[%zu/%zu] %.300s", index + 1, json_array_size(steps_of(progress)),
        json_get_text(json_array_get(steps_of(progress), index), "text", ""));
}

static int begin_stage(struct progress *progress, const json_t *step, struct error *err)
{
    size_t first = progress->scope->first;
    json_auto_t *from = NULL;
    struct part *base = NULL;

    int r = step_is(step, "FROM") ? check_supported(step, err)
                                  : err_set(err, -EPROTO, "a stage must begin with FROM");
    if (r < 0)
        return r;
    r = dockerfile_expand_confined(step, progress->outer, &from, err);
    if (r < 0)
        return r;
    const json_t *words = json_object_get(from, "words");
    ssize_t earlier =
        dockerfile_find_stage(steps_of(progress), json_text_at(words, 0), first, false);
    r = earlier >= 0 ? need_part(progress, earlier, NULL, &base, err) : 0;
    if (r < 0)
        return r;
    announce(progress, first);
    progress->step = step;
    r = base ? from_stage(progress, base, err) : from_step(progress, words, err);
    if (r < 0 || str_equal(json_get_text(step, "kind", ""), "import"))
        return r;
    settings_reset(progress, json_object_get(step, "reset"));
    return run_triggers(progress, err);
}

/* So that each stage's log is in one piece. */
static int build_sources(struct progress *progress, const json_t *step, struct error *err)
{
    const json_t *sources = json_object_get(step, "sources");
    struct part *part;

    int r = check_supported(step, err);
    for (size_t i = 0; r == 0 && i < json_array_size(sources); i++) {
        ssize_t first = dockerfile_find_stage(steps_of(progress), json_text_at(sources, i),
                                              progress->scope->first, true);
        r = first >= 0 ? need_part(progress, first, NULL, &part, err) : 0;
    }
    return r;
}

static int apply_step_at(struct progress *progress, size_t index, struct error *err)
{
    AUTO_FREE struct early_gift *gift = malloc(sizeof(*gift)); /* stages nest deeply */

    if (!gift)
        return err_set(err, -ENOMEM, "out of memory");
    announce(progress, index);
    working_folder_give_early(progress, index, gift);
    int r = apply_step(progress, json_array_get(steps_of(progress), index), err);
    progress->stage->ending = NULL;
    return r;
}

static int build_stage(struct progress *progress, struct error *err)
{
    const json_t *steps = steps_of(progress);
    size_t first = progress->scope->first, end = first + 1;

    for (; end < json_array_size(steps) && !step_is(json_array_get(steps, end), "FROM"); end++) {
        int r = build_sources(progress, json_array_get(steps, end), err);
        if (r < 0)
            return blame(progress, json_array_get(steps, end), r, err);
    }
    int r = begin_stage(progress, json_array_get(steps, first), err);
    if (r < 0)
        return blame(progress, json_array_get(steps, first), r, err);
    for (size_t i = first + 1; i < end; i++) {
        r = apply_step_at(progress, i, err);
        if (r < 0)
            return blame(progress, json_array_get(steps, i), r, err);
    }
    return 0;
}

static void tell_unused(const struct progress *progress)
{
    const json_t *step, *value;
    const char *name;
    size_t index;

    json_array_foreach (steps_of(progress), index, step) {
        name = step_is(step, "ARG") ? json_text_at(json_object_get(step, "words"), 0) : "";
        json_object_deln(progress->unused, name, strcspn(name, "="));
    }
    json_object_foreach (progress->unused, name, value) {
        if (!json_object_get(progress->outer, name))
            say("--build-arg %s was not used: the Dockerfile has no such ARG", name);
    }
}

static int build_target(struct progress *progress, struct error *err)
{
    const json_t *plan = progress->stage->plan, *outer = json_object_get(plan, "outer");
    const char *context = json_get_text(plan, "context", NULL);

    for (size_t i = 0; i < json_array_size(outer); i++) {
        const char *word = json_text_at(outer, i);
        size_t len = strcspn(word, "=");
        json_object_setn_new(progress->outer, word, len, json_string(word + len + !!word[len]));
    }
    /* An SDK applies its own ignore file before it uploads. */
    int r = context
                ? ignore_load(&progress->ignore, json_get_text(plan, "source", ""), context, err)
                : 0;
    if (r < 0)
        return r;
    r = build_stage(progress, err);
    if (r < 0)
        return r;
    tell_unused(progress);
    return last_steps(progress, err);
}

int steps_apply(struct stage *stage, const struct tier *tier, struct error *err)
{
    json_auto_t *outer = json_object();
    json_auto_t *unused = json_copy(json_object_get(stage->plan, "arguments"));
    AUTO(scope_done) struct scope scope;
    struct progress progress = {stage,
                                tier,
                                .scope = &scope,
                                .outer = outer,
                                .unused = unused,
                                .may_reuse = !json_is_true(json_object_get(stage->plan, "force"))};

    scope_begin(&scope, (size_t)json_get_int(stage->plan, "target"));
    int r = build_target(&progress, err);
    parts_free(progress.parts);
    ignore_done(&progress.ignore);
    return r;
}
