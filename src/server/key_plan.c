#include "server/key_plan.h"

#include "base/io.h"
#include "build/dockerfile.h"
#include "build/job.h"
#include "build/reference.h"
#include "monitor/monitor.h"
#include "template/tags.h"

/* The variable carries the step's PATH past /etc/profile: see unpack/prepare_image.h. */
#define IN_LOGIN_SHELL "CLOCHE_LOGIN_PATH=$PATH exec \"${BASH:-/bin/sh}\" -l -c \"$0\""

const char *const key_step_names[KEY_STEP_COUNT] = {
    [KEY_STEP_RUN] = "RUN",         [KEY_STEP_COPY] = "COPY", [KEY_STEP_ENV] = "ENV",
    [KEY_STEP_WORKDIR] = "WORKDIR", [KEY_STEP_USER] = "USER",
};

void key_plan_upload_path(const struct home *home, const char *name, char path[PATH_MAX])
{
    path_format(path, "%s/" STEP_CACHE "/upload-v1-%s", home->path, name);
}

static int refuse(const char *what, struct error *err)
{
    return err_set(err, -EPERM, "the monitor refuses the build's %s", what);
}

/* A key can replace only a template of its own, and can never make one of the operator's. */
static int check_name(const struct home *home, const char *name, const char *owner,
                      struct error *err)
{
    AUTO_TAG_TABLE(present);

    if (!*owner || strlen(owner) >= sizeof(present.owner) || template_is_our_own(name))
        return refuse("name", err);
    int r = template_load(home, name, &present, err);
    if (r == -ENOENT)
        return 0;
    if (r < 0)
        return r;
    return str_equal(present.owner, owner) ? 0 : refuse("name", err);
}

/* Takes `fields`, which is NULL if some text was not UTF-8. */
static int add_fields(json_t *object, json_t *fields, struct error *err)
{
    if (json_object_update_new(object, fields) < 0)
        return refuse("text", err);
    return 0;
}

static int take_build(struct cursor *order, json_t *plan, struct error *err)
{
    const char *id = cursor_str(order);
    uint64_t created_ms = cursor_u64(order);
    const char *tags = cursor_str(order);

    if (!is_build_id(id))
        return refuse("id", err);
    int r = tags_check(tags, err);
    if (r < 0)
        return r;
    return add_fields(plan,
                      json_pack("{s:{s:s, s:I, s:s}}", "build", "id", id, "created_ms",
                                (json_int_t)created_ms, "tags", tags),
                      err);
}

static int take_name(const struct home *home, struct cursor *order, json_t *plan, struct error *err)
{
    const char *name = cursor_str(order);
    const char *owner = cursor_str(order);

    int r = check_name(home, name, owner, err);
    if (r < 0)
        return r;
    return add_fields(plan, json_pack("{s:s, s:s}", "name", name, "owner", owner), err);
}

static int take_limits(const struct api_bounds *bounds, struct cursor *order, json_t *plan,
                       struct error *err)
{
    struct limits for_steps = limits_from_json(json_object_get(plan, "limits"), true);
    const struct limits for_sandboxes = limits_take(order);
    uint64_t least_disk = cursor_u64(order);

    int r = limits_check(&for_sandboxes, err);
    if (r < 0)
        return r;
    r = limits_check_ceiling(&for_sandboxes, &bounds->most, err);
    if (r < 0)
        return r;
    if (least_disk > for_sandboxes.disk_bytes)
        return refuse("disk", err);

    /* Its steps get what any build's do, with the template's disk, within the server's ceilings. */
    for_steps.disk_bytes = for_sandboxes.disk_bytes;
    limits_lower(&for_steps, LIMITS_ALL_UNCHOSEN, &bounds->most);
    json_auto_t *stored = limits_to_json(&for_sandboxes);
    if (json_object_set_new(stored, "least_disk", json_integer((json_int_t)least_disk)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return add_fields(
        plan,
        json_pack("{s:o, s:O}", "limits", limits_to_json(&for_steps), "sandbox_limits", stored),
        err);
}

static int check_registry(const json_t *registries, const char *url, struct reference *reference,
                          struct error *err)
{
    int r = reference_parse(url, reference, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(registries); i++) {
        if (str_equal(json_string_value(json_array_get(registries, i)), reference->registry))
            return 0;
    }
    return refuse("registry", err);
}

static int take_origin(const struct api_bounds *bounds, struct cursor *order, json_t *plan,
                       struct error *err)
{
    const char *source = cursor_str(order);
    const char *template = cursor_str(order);
    json_auto_t *image = json_sprintf("docker://%s", cursor_str(order));
    const char *login = cursor_str(order);
    const char *url = json_string_value(image) ?: "";
    struct reference reference = {0};

    int r = *template ? 0 : check_registry(bounds->registries, url, &reference, err);
    if (r < 0)
        return r;
    json_t *step =
        json_pack("{s:s, s:s, s:o, s:[o]}", "type", "FROM", "kind",
                  *template ? "template" : "image", "text", json_sprintf("FROM %s", source),
                  "words", dockerfile_quote(*template ? template : url, false));
    /* A plan without "logins" would get the operator's. */
    json_t *logins =
        *login ? json_pack("{s:{s:s}}", reference.registry, "auth", login) : json_object();
    return add_fields(
        plan, json_pack("{s:s, s:[o], s:o}", "source", source, "steps", step, "logins", logins),
        err);
}

static int take_settings(const struct api_bounds *bounds, struct cursor *order, json_t *plan,
                         struct error *err)
{
    bool force = cursor_u32(order) != 0;
    const char *warm_up = cursor_str(order);

    int r = add_fields(plan,
                       json_pack("{s:b, s:b, s:s, s:s}", "force", force, "as_user", true, "engine",
                                 bounds->tier->engine, "policy", bounds->build_policy),
                       err);
    if (r < 0 || !*warm_up)
        return r;
    return add_fields(plan, json_pack("{s:s}", "command", warm_up), err);
}

static json_t *copy_fields(const struct home *home, const char *const *words)
{
    char upload[PATH_MAX];

    if (!monitor_is_digest(words[4]))
        return NULL;
    key_plan_upload_path(home, words[4], upload);
    return json_pack("{s:[o, o], s:o, s:o, s:s}", "words", dockerfile_quote(words[0], false),
                     dockerfile_quote(words[1], false), "chown", dockerfile_quote(words[2], false),
                     "chmod", dockerfile_quote(words[3], false), "upload", upload);
}

static json_t *env_fields(const char *const *words)
{
    json_auto_t *quoted = json_array();

    for (; *words; words++) {
        if (json_array_append_new(quoted, dockerfile_quote(*words, true)) < 0)
            return NULL;
    }
    return json_pack("{s:O}", "words", quoted);
}

/* NULL unless the words are those of such a step. Their number matters: the builder would read a
 * WORKDIR's extra words as sources on the host. */
static json_t *step_fields(const struct home *home, uint32_t type, const char *const *words)
{
    size_t count = 0;

    while (words[count])
        count++;
    if (type == KEY_STEP_RUN && count == 2)
        return json_pack("{s:[s, s, s, s], s:s*}", "argv", "/bin/bash", "-c", IN_LOGIN_SHELL,
                         words[0], "user", *words[1] ? words[1] : NULL);
    if (type == KEY_STEP_COPY && count == 5)
        return copy_fields(home, words);
    if ((type == KEY_STEP_WORKDIR || type == KEY_STEP_USER) && count == 1)
        return json_pack("{s:[o]}", "words", dockerfile_quote(words[0], false));
    return type == KEY_STEP_ENV ? env_fields(words) : NULL;
}

static int take_step(const struct home *home, struct cursor *order, json_t *steps,
                     struct error *err)
{
    uint32_t type = cursor_u32(order);
    bool force = cursor_u32(order) != 0;
    const char *text = cursor_str(order);
    AUTO_FREE const char **words = cursor_list(order);
    json_auto_t *step = words ? step_fields(home, type, words) : NULL;

    if (!step || json_array_size(steps) > DOCKERFILE_MAX_STEPS)
        return refuse("steps", err);
    if (json_array_append(steps, step) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return add_fields(
        step,
        json_pack("{s:s, s:s, s:b}", "type", key_step_names[type], "text", text, "force", force),
        err);
}

int key_plan_make(const struct home *home, const struct api_bounds *bounds, struct cursor *order,
                  json_t **ret_plan, struct error *err)
{
    json_auto_t *plan = build_plan_new();

    int r = take_build(order, plan, err);
    if (r < 0)
        return r;
    r = take_name(home, order, plan, err);
    if (r < 0)
        return r;
    r = take_limits(bounds, order, plan, err);
    if (r < 0)
        return r;
    r = take_origin(bounds, order, plan, err);
    if (r < 0)
        return r;
    r = take_settings(bounds, order, plan, err);
    if (r < 0)
        return r;
    while (!cursor_finished(order)) {
        r = take_step(home, order, json_object_get(plan, "steps"), err);
        if (r < 0)
            return r;
    }
    *ret_plan = json_incref(plan);
    return 0;
}
