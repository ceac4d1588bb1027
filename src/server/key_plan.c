#include "server/key_plan.h"

#include "base/io.h"
#include "build/dockerfile.h"
#include "build/job.h"
#include "build/reference.h"
#include "monitor/monitor.h"
#include "template/store.h"

#define EXACTLY (JSON_VALIDATE_ONLY | JSON_STRICT)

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
    AUTO_IMAGE(present);

    if (!*owner || template_is_our_own(name))
        return refuse("name", err);
    int r = template_open(home, name, &present, err);
    if (r == -ENOENT)
        return 0;
    if (r < 0)
        return r;
    return str_equal(present.owner, owner) ? 0 : refuse("name", err);
}

static bool is_from_listed_registry(const json_t *registries, const char *source)
{
    struct reference reference;
    struct error ignored;

    if (reference_parse(source, &reference, &ignored) < 0)
        return false;
    for (size_t i = 0; i < json_array_size(registries); i++) {
        if (str_equal(json_string_value(json_array_get(registries, i)), reference.registry))
            return true;
    }
    return false;
}

static int add_origin(const struct api_bounds *bounds, const json_t *order, json_t *steps,
                      struct error *err)
{
    const char *template = json_get_text(order, "template", NULL);
    json_auto_t *image = json_sprintf("docker://%s", json_get_text(order, "image", ""));
    const char *source = template ?: json_string_value(image);

    if (!template && (!source || !is_from_listed_registry(bounds->registries, source)))
        return refuse("registry", err);
    json_t *step =
        json_pack("{s:s, s:s, s:o, s:[o]}", "type", "FROM", "kind", template ? "template" : "image",
                  "text", json_sprintf("FROM %s", json_get_text(order, "source", "")), "words",
                  dockerfile_quote(source, false));
    if (json_array_append_new(steps, step) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

/* The number of words matters: the builder reads all but the last as sources. */
static bool is_plain_step(json_t *step)
{
    const char *type = json_get_text(step, "type", "");

    if (str_equal(type, "RUN"))
        return json_unpack_ex(step, NULL, EXACTLY, "{s:s, s:s, s:b, s:[s, s, s], s?s}", "type",
                              "text", "force", "argv", "user") == 0;
    if (str_equal(type, "COPY"))
        return json_unpack_ex(step, NULL, EXACTLY, "{s:s, s:s, s:b, s:[s, s], s:s, s:s, s:s}",
                              "type", "text", "force", "words", "chown", "chmod", "upload") == 0 &&
               monitor_is_digest(json_get_text(step, "upload", ""));
    if (str_equal(type, "WORKDIR") || str_equal(type, "USER"))
        return json_unpack_ex(step, NULL, EXACTLY, "{s:s, s:s, s:b, s:[s]}", "type", "text",
                              "force", "words") == 0;
    return str_equal(type, "ENV") && json_unpack_ex(step, NULL, EXACTLY, "{s:s, s:s, s:b, s:[*]}",
                                                    "type", "text", "force", "words") == 0;
}

static int add_steps(const struct home *home, const json_t *ordered, json_t *steps,
                     struct error *err)
{
    char path[PATH_MAX];

    if (json_array_size(ordered) > DOCKERFILE_MAX_STEPS)
        return refuse("length", err);
    for (size_t i = 0; i < json_array_size(ordered); i++) {
        json_t *step = json_array_get(ordered, i);
        if (!is_plain_step(step))
            return refuse("steps", err);
        if (json_object_get(step, "upload")) {
            key_plan_upload_path(home, json_get_text(step, "upload", ""), path);
            if (json_object_set_new(step, "upload", json_string(path)) < 0)
                return err_set(err, -EINVAL, "the state folder's path must be UTF-8");
        }
        if (json_array_append(steps, step) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

/* Its steps get what any build's do, with the template's disk, within the server's ceilings. */
static json_t *step_limits(const struct api_bounds *bounds, const json_t *plan,
                           const json_t *for_sandboxes)
{
    struct limits limits = limits_from_json(json_object_get(plan, "limits"), true);

    limits.disk_bytes = (uint64_t)json_get_int(for_sandboxes, "disk");
    limits_lower(&limits, LIMITS_ALL_UNCHOSEN, &bounds->most);
    return limits_to_json(&limits);
}

static int add_settings(const struct api_bounds *bounds, const json_t *order, json_t *plan,
                        struct error *err)
{
    json_t *logins = json_object_get(order, "logins");
    json_t *for_sandboxes = json_object_get(order, "sandbox_limits");

    /* A plan without "logins" would get the operator's. */
    json_t *settings = json_pack(
        "{s:s, s:s, s:s, s:s*, s:b, s:b, s:o, s:s, s:s, s:O, s:o}", "name",
        json_get_text(order, "name", ""), "owner", json_get_text(order, "owner", ""), "source",
        json_get_text(order, "source", ""), "command", json_get_text(order, "command", NULL),
        "force", json_is_true(json_object_get(order, "force")), "as_user", true, "logins",
        json_is_object(logins) ? json_incref(logins) : json_object(), "engine",
        bounds->tier->engine, "policy", bounds->build_policy, "sandbox_limits", for_sandboxes,
        "limits", step_limits(bounds, plan, for_sandboxes));
    if (json_object_update_new(plan, settings) < 0)
        return refuse("settings", err);
    return 0;
}

int key_plan_make(const struct home *home, const struct api_bounds *bounds, json_t *order,
                  json_t **ret_plan, struct error *err)
{
    json_auto_t *plan = build_plan_new();
    json_t *steps = json_object_get(plan, "steps");

    int r =
        check_name(home, json_get_text(order, "name", ""), json_get_text(order, "owner", ""), err);
    if (r < 0)
        return r;
    r = add_origin(bounds, order, steps, err);
    if (r < 0)
        return r;
    r = add_steps(home, json_object_get(order, "steps"), steps, err);
    if (r < 0)
        return r;
    r = add_settings(bounds, order, plan, err);
    if (r < 0)
        return r;
    *ret_plan = json_incref(plan);
    return 0;
}
