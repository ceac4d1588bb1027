#include "build/steps.h"

#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/walk.h"
#include "build/context.h"
#include "build/dockerfile_child.h"
#include "build/pull.h"
#include "build/run_step.h"
#include "template/store.h"
#include "wire/protocol.h"
#include "wire/tree.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct progress {
    struct stage *stage;
    const struct tier *tier;
    const json_t *step;
    json_t *arguments; /* the ARGs in force */
    json_t *outer;     /* those from before FROM */
    json_t *unused;    /* of the plan's */
    bool may_reuse;
    struct ignore ignore;
};

static json_t *env_of(const struct progress *progress)
{
    return json_object_get(progress->stage->settings, "env");
}

static const char *setting(const struct progress *progress, const char *key)
{
    return json_get_text(progress->stage->settings, key, "");
}

/* Plans from E2B's SDKs work as the sandbox's user, and in its home. */
static bool is_e2b(const struct progress *progress)
{
    return json_is_true(json_object_get(progress->stage->plan, "as_user"));
}

static const char *acting_user(const struct progress *progress)
{
    return *setting(progress, "user") ? setting(progress, "user")
           : is_e2b(progress)         ? "user"
                                      : "root";
}

static const char *acting_folder(const struct progress *progress)
{
    return *setting(progress, "workdir") ? setting(progress, "workdir")
           : is_e2b(progress)            ? GUEST_HOME
                                         : "/";
}

static const char *word_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index)) ?: "";
}

/* All of a step's words see the variables as they were before it. */
static int expand_all(const struct progress *progress, const json_t *words, json_t *expanded,
                      struct error *err)
{
    json_auto_t *variables = json_copy(progress->arguments);

    json_object_update(variables, env_of(progress));
    json_object_update(variables, progress->stage->build_env);
    return dockerfile_expand_confined(words, variables, expanded, err);
}

/* Without "." and "..", and with no slash at its end. */
static int whole_path(const struct progress *progress, const char *text, char path[PATH_MAX],
                      struct error *err)
{
    if (path_format(path, "%s/%s", *text == '/' ? "" : acting_folder(progress), text) < 0)
        return err_sys(err, "read the path");
    path_simplify(path);
    return 0;
}

/* Runs one of cloche-unpack's actions that take no input on the image's files. */
static int adjust_image(const struct stage *stage, const char *action, const char *argument,
                        struct error *err)
{
    const char *const words[] = {action, argument, NULL};

    return stage_unpack(stage, stage->rootfs, -1, words, err);
}

static int from_template(struct stage *stage, const char *name, struct error *err)
{
    static const char *const inherited[] = {"warm_up", "command", "user", "workdir"};
    char rootfs[PATH_MAX];
    AUTO_IMAGE(parent);
    pid_t pid;

    int r = template_open(stage->home, name, &parent, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
        json_object_set(stage->settings, inherited[i],
                        json_object_get(parent.manifest, inherited[i]));
    for (const char **variable = parent.env; *variable; variable++)
        json_object_setn_new(json_object_get(stage->settings, "env"), *variable,
                             strcspn(*variable, "="), json_string(strchr(*variable, '=') + 1));
    r = image_load_warm_up_env(&parent, &stage->inherited_env, err);
    if (r < 0)
        return r;
    digest_add_str(&stage->history, parent.id.text);
    path_format(rootfs, "%s/rootfs", parent.path);
    const char *const argv[] = {"cp", "--archive", "--link", "--", rootfs, stage->rootfs, NULL};
    r = process_start(argv, (const int[]){-1, -1, STDERR_FILENO}, 0, &pid, err);
    if (r < 0)
        return r;
    return process_finish(pid, "cp", err);
}

static int make_first_layer(struct stage *stage, const char *source, const char *kind,
                            struct error *err)
{
    struct digest_hex ignored;

    bool is_template = *kind ? str_equal(kind, "template")
                             : template_is_our_own(source) ||
                                   template_resolve(stage->home, source, &ignored, err) == 0;
    if (is_template)
        return from_template(stage, source, err);
    if (str_equal(source, "scratch"))
        return stage_make_root(stage->rootfs, err);
    return pull_image(stage, source, !str_equal(kind, "import"), err);
}

static int do_from(struct progress *progress, const json_t *words, struct error *err)
{
    const char *kind = json_get_text(progress->step, "kind", "");
    struct stage *stage = progress->stage;

    int r = make_first_layer(stage, word_at(words, 0), kind, err);
    if (r < 0)
        return r;
    json_object_update(progress->outer, progress->arguments);
    json_object_clear(progress->arguments);
    json_object_update_missing_new(env_of(progress), json_pack("{s:s}", "PATH", USUAL_PATH));
    if (is_e2b(progress)) {
        r = adjust_image(stage, "accounts", NULL, err);
        if (r < 0)
            return r;
    }
    return adjust_image(stage, "prepare", NULL, err);
}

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
    json_t *env = is_e2b(progress) ? progress->stage->build_env : env_of(progress);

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

static int do_run(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *arguments = json_copy(progress->arguments), *value;
    const char *name;

    (void)words;
    json_object_foreach (env_of(progress), name, value) /* an ENV beats an ARG */
        json_object_del(arguments, name);
    json_object_update(arguments, progress->stage->build_env);
    json_auto_t *order =
        json_pack("{s:O, s:o, s:s, s:s}", "argv", json_object_get(progress->step, "argv"), "env",
                  arguments, "user", json_get_text(progress->step, "user", acting_user(progress)),
                  "cwd", acting_folder(progress));
    return run_step(progress->stage, progress->tier, order, progress->may_reuse, err);
}

/* An upload is an archive of its own context. */
static int open_context(const struct progress *progress, char context[PATH_MAX], struct error *err)
{
    const struct stage *stage = progress->stage;
    const char *upload = json_get_text(progress->step, "upload", NULL);

    if (!upload)
        return path_format(context, "%s", json_get_text(stage->plan, "context", "")) < 0
                   ? err_sys(err, "find the context")
                   : 0;
    path_format(context, "%s/upload", stage->scratch);
    AUTO_CLOSE int fd = open(upload, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return err_sys(err, "its files have not been uploaded");
    int r = remove_tree(AT_FDCWD, context, err);
    if (r < 0)
        return r;
    r = stage_make_root(context, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, context, fd, (const char *const[]){"tar", NULL}, err);
}

/* Writes what the first `count` of `words` match to the selection's stream, and ends it. */
static int select_sources(const struct progress *progress, const json_t *words, size_t count,
                          struct selection *selection, struct error *err)
{
    char context[PATH_MAX];

    int r = open_context(progress, context, err);
    if (r < 0)
        return r;
    if (count == 0)
        return tree_write_end(selection->stream, err);
    return context_select(context, &progress->ignore, words, count, selection, err);
}

/* All but the last of `words` are sources, and there may be none. */
static int copy(struct progress *progress, const json_t *words, const char *owner, const char *mode,
                struct error *err)
{
    struct stage *stage = progress->stage;
    size_t count = json_array_size(words) - 1;
    const char *target = word_at(words, count);
    char path[PATH_MAX], to[PATH_MAX];

    int r = whole_path(progress, target, to, err);
    if (r < 0)
        return r;
    path_format(path, "%s/copy", stage->scratch);
    AUTO_FCLOSE FILE *stream = fopen(path, "w+e");
    if (!stream)
        return err_sys(err, "create %s", path);
    struct selection selection = {stream, &stage->history, 0, false};
    r = select_sources(progress, words, count, &selection, err);
    if (r < 0)
        return r == -EPIPE ? err_sys(err, "write %s", path) : r;

    const char *name = basename(target);
    bool is_file =
        selection.matches == 1 && !selection.has_folder && *name && !str_equal(name, ".");
    const char *const order[] = {"copy", to, is_file ? "file" : "folder", owner, mode, NULL};
    for (const char *const *word = order; *word; word++)
        digest_add_str(&stage->history, *word);
    r = stage_unpack(stage, stage->rootfs, fileno(stream), order, err);
    if (r < 0)
        return r;
    return adjust_image(stage, "prepare", NULL, err);
}

static int do_copy(struct progress *progress, const json_t *words, struct error *err)
{
    json_auto_t *flags = json_pack("[s, s]", json_get_text(progress->step, "chown", ""),
                                   json_get_text(progress->step, "chmod", ""));
    json_auto_t *values = json_array();

    int r = expand_all(progress, flags, values, err);
    if (r < 0)
        return r;
    const char *owner = word_at(values, 0), *mode = word_at(values, 1);
    if (mode[strspn(mode, "01234567")] || strtoul(mode, NULL, 8) > ALLPERMS)
        return err_set(err, -EINVAL, "write --chmod in octal, like 755");
    if (!*owner)
        owner = is_e2b(progress) ? acting_user(progress) : "0";
    return copy(progress, words, owner, mode, err);
}

static int do_workdir(struct progress *progress, const json_t *words, struct error *err)
{
    char path[PATH_MAX];

    int r = whole_path(progress, word_at(words, 0), path, err);
    if (r < 0)
        return r;
    r = copy(progress, words, acting_user(progress), "", err);
    if (r < 0)
        return r;
    json_object_set_new(progress->stage->settings, "workdir", json_string(path));
    return 0;
}

static int apply_step(struct progress *progress, struct error *err)
{
    static const struct {
        const char *type;
        int (*apply)(struct progress *progress, const json_t *words, struct error *err);
    } kinds[] = {{"FROM", do_from}, {"ARG", do_arg},   {"ENV", do_env},        {"USER", do_user},
                 {"RUN", do_run},   {"COPY", do_copy}, {"WORKDIR", do_workdir}};
    json_auto_t *words = json_array();

    progress->may_reuse &= !json_is_true(json_object_get(progress->step, "force"));
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (!str_equal(kinds[i].type, json_get_text(progress->step, "type", "")))
            continue;
        int r = expand_all(progress, json_object_get(progress->step, "words"), words, err);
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
    const char *path = json_get_text(env_of(progress), "PATH", ""), *name;
    json_t *value;

    json_object_foreach (progress->unused, name, value)
        say("--build-arg %s was not used: the Dockerfile has no such ARG", name);
    /* Only now, so that a step can still add a `user` of its own. */
    int r = adjust_image(stage, "accounts", path, err);
    if (r < 0)
        return r;
    /* E2B's users keep a build's credentials in /tmp, and expect them to go. */
    return is_e2b(progress) ? adjust_image(stage, "empty-tmp", NULL, err) : 0;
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
