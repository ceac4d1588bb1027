#include "api/build_plan.h"

#include "api/fields.h"
#include "api/templates.h"
#include "api/uploads.h"
#include "base/encoding.h"
#include "base/text.h"
#include "build/dockerfile.h"
#include "build/reference.h"

static const char *text_at(const json_t *list, size_t index)
{
    return json_string_value(json_array_get(list, index)) ?: "";
}

static int set_logins(const json_t *login, const char *registry, json_t *plan, struct error *err)
{
    AUTO_BUFFER struct buffer pair = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    if (login && !str_equal(json_get_text(login, "type", ""), "registry"))
        return err_set(err, -ENOTSUP, "a registry's login must be a user name and a password");
    buffer_printf(&pair, "%s:%s", json_get_text(login, "username", ""),
                  json_get_text(login, "password", ""));
    base64_put(&encoded, pair.data, pair.len);
    json_object_set_new(plan, "logins",
                        login
                            ? json_pack("{s:{s:s}}", registry, "auth", buffer_text(&encoded) ?: "")
                            : json_object());
    return 0;
}

/* The server fetches it, from its own network. */
static int from_image(const struct client *client, const char *image, json_t *plan,
                      json_t **ret_source, struct error *err)
{
    struct reference reference;
    bool is_allowed = false;

    *ret_source = json_sprintf("docker://%s", image);
    int r = reference_parse(json_string_value(*ret_source) ?: "", &reference, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(api.registries); i++)
        is_allowed |= str_equal(text_at(api.registries, i), reference.registry);
    if (!is_allowed)
        return err_set(err, -EPERM,
                       "this server fetches no image from %s; start it with --registry %s, "
                       "or build from a template",
                       reference.registry, reference.registry);
    return set_logins(json_object_get(client->body, "fromImageRegistry"), reference.registry, plan,
                      err);
}

static int add_origin(const struct client *client, json_t *plan, struct error *err)
{
    static const char *const ours[][2] = {{"e2bdev/base", "base"},
                                          {"e2bdev/base:latest", "base"},
                                          {"e2bdev/code-interpreter", "python"},
                                          {"e2bdev/code-interpreter:latest", "python"}};
    const char *image = json_get_text(client->body, "fromImage", ours[0][0]),
               *template = json_get_text(client->body, "fromTemplate", NULL);
    json_auto_t *source = NULL;
    struct template_name name = {""};
    AUTO_IMAGE(parent);

    for (size_t i = 0; !template && i < ARRAY_LEN(ours); i++)
        template = str_equal(image, ours[i][0]) ? ours[i][1] : NULL;
    int r;
    if (template)
        r = templates_open(client, template, &name, &parent, err);
    else
        r = from_image(client, image, plan, &source, err);
    if (r < 0)
        return r;
    json_object_set_new(plan, "source", json_string(template ?: image));
    json_array_append_new(
        json_object_get(plan, "steps"),
        json_pack("{s:s, s:s, s:o, s:[o]}", "type", "FROM", "kind", template ? "template" : "image",
                  "text", json_sprintf("FROM %s", template ?: image), "words",
                  dockerfile_quote(json_string_value(source) ?: name.text, false)));
    return 0;
}

/* The archive has just what the SDK's pattern matched, so all beneath its plain part is meant. */
static json_t *copy_source(const char *pattern)
{
    size_t len = strcspn(pattern, "*?[{");

    while (pattern[strcspn(pattern, "*?[{")] && len > 0 && pattern[len - 1] != '/')
        len--;
    AUTO_FREE char *plain = strndup(pattern, len);
    return dockerfile_quote(plain ?: "", false);
}

static json_t *translate(const struct client *client, const json_t *given)
{
    const json_t *args = json_object_get(given, "args");
    const char *type = json_get_text(given, "type", ""), *first = text_at(args, 0);
    char upload[PATH_MAX];

    if (str_equal(type, "RUN"))
        return json_pack("{s:[s, s, s], s:s*}", "argv", "/bin/bash", "-c", first, "user",
                         *text_at(args, 1) ? text_at(args, 1) : NULL);
    if (str_equal(type, "WORKDIR") || str_equal(type, "USER"))
        return json_pack("{s:[o]}", "words", dockerfile_quote(first, false));
    if (str_equal(type, "COPY")) {
        uploads_path(client, json_get_text(given, "filesHash", ""), upload);
        return json_pack("{s:[o, o], s:o, s:o, s:s}", "words", copy_source(first),
                         dockerfile_quote(text_at(args, 1), false), "chown",
                         dockerfile_quote(text_at(args, 2), false), "chmod",
                         dockerfile_quote(text_at(args, 3), false), "upload", upload);
    }
    json_t *words = str_equal(type, "ENV") ? json_array() : NULL;
    for (size_t i = 0; words && i < json_array_size(args); i += 2) {
        json_auto_t *pair = json_sprintf("%s=%s", text_at(args, i), text_at(args, i + 1));
        json_array_append_new(words, dockerfile_quote(json_string_value(pair) ?: "", true));
    }
    return json_pack("{s:o}", "words", words);
}

static int add_step(const struct client *client, json_t *given, json_t *steps, struct error *err)
{
    static const struct field fields[] = {{"type", JSON_STRING},      {"args", JSON_ARRAY},
                                          {"filesHash", JSON_STRING}, {"force", JSON_TRUE},
                                          {"forceUpload", JSON_TRUE}, {0}};
    const char *type = json_get_text(given, "type", "");

    int r = fields_check(given, fields, "steps: ", err);
    if (r < 0)
        return r;
    json_t *step = translate(client, given);
    if (!step)
        return err_set(err, -ENOTSUP, "a step must be RUN, COPY, ENV, WORKDIR or USER, not '%.40s'",
                       type);
    json_object_update_new(
        step, json_pack("{s:s, s:o, s:b}", "type", type, "text",
                        json_sprintf("%s %s", type, text_at(json_object_get(given, "args"), 0)),
                        "force", json_is_true(json_object_get(given, "force"))));
    json_array_append_new(steps, step);
    return 0;
}

/* The start command runs on, and the ready command is tried until it succeeds. */
static void set_warm_up(const char *start, const char *ready, json_t *plan)
{
    AUTO_BUFFER struct buffer script = {0};

    buffer_printf(&script, "shell=$(command -v bash || echo sh); $shell -c ");
    text_quote_for_shell(&script, start);
    buffer_printf(&script, " & started=$!; until $shell -c ");
    text_quote_for_shell(&script, ready);
    buffer_printf(&script, "; do if [ $started ] && ! kill -0 $started 2>/dev/null; "
                           "then wait $started || exit; started=; fi; sleep 0.2; done");
    if (*start || *ready)
        json_object_set_new(plan, "command", json_string(buffer_text(&script)));
}

int build_plan_read(const struct client *client, json_t *plan, struct error *err)
{
    static const struct field fields[] = {{"fromImage", JSON_STRING},
                                          {"fromTemplate", JSON_STRING},
                                          {"fromImageRegistry", JSON_OBJECT},
                                          {"force", JSON_TRUE},
                                          {"steps", JSON_ARRAY},
                                          {"startCmd", JSON_STRING},
                                          {"readyCmd", JSON_STRING},
                                          {0}};

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = add_origin(client, plan, err);
    if (r < 0)
        return r;
    const json_t *steps = json_object_get(client->body, "steps");
    if (json_array_size(steps) > DOCKERFILE_MAX_STEPS)
        return err_set(err, -E2BIG, "a build has at most %d steps", DOCKERFILE_MAX_STEPS);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        r = add_step(client, json_array_get(steps, i), json_object_get(plan, "steps"), err);
        if (r < 0)
            return r;
    }
    set_warm_up(json_get_text(client->body, "startCmd", ""),
                json_get_text(client->body, "readyCmd", ""), plan);
    json_object_update_new(plan, json_pack("{s:b, s:b, s:s}", "force",
                                           json_is_true(json_object_get(client->body, "force")),
                                           "as_user", true, "owner", client->owner));
    return 0;
}
