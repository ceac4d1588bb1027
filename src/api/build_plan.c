#include "api/build_plan.h"

#include "api/fields.h"
#include "api/start_command.h"
#include "api/templates.h"
#include "api/uploads.h"
#include "base/encoding.h"
#include "build/dockerfile.h"
#include "build/reference.h"
#include "server/key_plan.h"

/* Takes `text`, a JSON string. */
static void put_new_text(struct buffer *order, json_t *text)
{
    buffer_put_str(order, json_string_value(text) ?: "");
    order->failed |= !text;
    json_decref(text);
}

static int put_login(const json_t *login, struct buffer *order, struct error *err)
{
    AUTO_BUFFER struct buffer pair = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    if (!login) {
        buffer_put_str(order, "");
        return 0;
    }
    if (!str_equal(json_get_text(login, "type", ""), "registry"))
        return err_set(
            err, -ENOTSUP,
            "Cloche does not support a \"fromImageRegistry\" of the type '%.20s'; give a "
            "user name and a password, such as a token that the cloud's tools print",
            json_get_text(login, "type", ""));
    buffer_printf(&pair, "%s:%s", json_get_text(login, "username", ""),
                  json_get_text(login, "password", ""));
    base64_put(&encoded, pair.data, pair.len);
    put_new_text(order, json_string(buffer_text(&encoded)));
    return 0;
}

/* The server fetches it, from its own network. */
static int put_image(const struct client *client, const char *image, struct buffer *order,
                     struct error *err)
{
    json_auto_t *source = json_sprintf("docker://%s", image);
    struct reference reference;
    bool is_allowed = false;

    int r = reference_parse(json_string_value(source) ?: "", &reference, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(api.registries); i++)
        is_allowed |= str_equal(json_text_at(api.registries, i), reference.registry);
    if (!is_allowed)
        return err_set(err, -EPERM,
                       "this server fetches no image from %s; start it with --registry %s, "
                       "or build from a template",
                       reference.registry, reference.registry);
    buffer_put_str(order, "");
    buffer_put_str(order, image);
    return put_login(json_object_get(client->body, "fromImageRegistry"), order, err);
}

static int put_origin(const struct client *client, struct buffer *order, struct error *err)
{
    static const char *const ours[][2] = {{"e2bdev/base", "base"},
                                          {"e2bdev/base:latest", "base"},
                                          {"e2bdev/code-interpreter", "python"},
                                          {"e2bdev/code-interpreter:latest", "python"}};
    const char *image = json_get_text(client->body, "fromImage", ours[0][0]),
               *template = json_get_text(client->body, "fromTemplate", NULL);
    const struct template_build *build;
    AUTO_VISIBLE(parent);

    for (size_t i = 0; !template && i < ARRAY_LEN(ours); i++)
        template = str_equal(image, ours[i][0]) ? ours[i][1] : NULL;
    buffer_put_str(order, template ?: image);
    if (!template)
        return put_image(client, image, order, err);
    int r = templates_find_build(client, template, &parent, &build, err);
    if (r < 0)
        return r;
    buffer_put_str(order, templates_reference(&parent).text);
    buffer_put_str(order, "");
    return put_login(NULL, order, err);
}

/* The archive has just what the SDK's pattern matched, so all beneath its plain part is meant. */
static void put_copy(const struct client *client, const json_t *given, struct buffer *order)
{
    const struct digest_hex upload = uploads_name(client, json_get_text(given, "filesHash", ""));
    const json_t *args = json_object_get(given, "args");
    const char *pattern = json_text_at(args, 0);
    size_t len = strcspn(pattern, "*?[{");

    while (pattern[strcspn(pattern, "*?[{")] && len > 0 && pattern[len - 1] != '/')
        len--;
    AUTO_FREE char *plain = strndup(pattern, len);
    order->failed |= !plain;
    buffer_put_list(order,
                    (const char *const[]){plain, json_text_at(args, 1), json_text_at(args, 2),
                                          json_text_at(args, 3), upload.text, NULL});
}

static void put_words(const struct client *client, enum key_step type, const json_t *given,
                      struct buffer *order)
{
    const json_t *args = json_object_get(given, "args");

    switch (type) {
    case KEY_STEP_RUN:
        buffer_put_list(order,
                        (const char *const[]){json_text_at(args, 0), json_text_at(args, 1), NULL});
        break;
    case KEY_STEP_COPY:
        put_copy(client, given, order);
        break;
    case KEY_STEP_ENV:
        buffer_put_u32(order, (uint32_t)howmany(json_array_size(args), 2));
        for (size_t i = 0; i < json_array_size(args); i += 2)
            put_new_text(order,
                         json_sprintf("%s=%s", json_text_at(args, i), json_text_at(args, i + 1)));
        break;
    default:
        buffer_put_list(order, (const char *const[]){json_text_at(args, 0), NULL});
    }
}

static int put_step(const struct client *client, json_t *given, struct buffer *order,
                    struct error *err)
{
    /* The last three say how the client has made its upload. */
    static const struct field fields[] = {
        {"type", JSON_STRING},      {"args", JSON_ARRAY},
        {"filesHash", JSON_STRING}, {"force", JSON_TRUE},
        {"forceUpload", JSON_TRUE}, {"resolveSymlinks", JSON_TRUE},
        {"gzip", JSON_TRUE},        {0}};
    const char *name = json_get_text(given, "type", "");
    enum key_step type = 0;

    int r = fields_check(given, fields, "steps: ", err);
    if (r < 0)
        return r;
    while (type < KEY_STEP_COUNT && !str_equal(name, key_step_names[type]))
        type++;
    if (type == KEY_STEP_COUNT)
        return err_set(err, -ENOTSUP, "a step must be RUN, COPY, ENV, WORKDIR or USER, not '%.40s'",
                       name);
    buffer_put_u32(order, type);
    buffer_put_u32(order, json_is_true(json_object_get(given, "force")));
    put_new_text(order,
                 json_sprintf("%s %s", name, json_text_at(json_object_get(given, "args"), 0)));
    put_words(client, type, given, order);
    return 0;
}

static void put_warm_up(const char *start, const char *ready, struct buffer *order)
{
    AUTO_BUFFER struct buffer script = {0};

    start_command_put(&script, start, ready);
    put_new_text(order, json_string(buffer_text(&script)));
}

int build_plan_read(const struct client *client, const struct template_build *facts,
                    struct buffer *order, struct error *err)
{
    static const struct field fields[] = {{"fromImage", JSON_STRING},
                                          {"fromTemplate", JSON_STRING},
                                          {"fromImageRegistry", JSON_OBJECT},
                                          {"force", JSON_TRUE},
                                          {"steps", JSON_ARRAY},
                                          {"startCmd", JSON_STRING},
                                          {"readyCmd", JSON_STRING},
                                          {0}};
    const struct limits for_sandboxes = templates_limits(facts);

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    buffer_put_str(order, templates_own_name(client, client->id).text);
    buffer_put_str(order, client->owner);
    limits_put(order, &for_sandboxes);
    buffer_put_u64(order, (uint64_t)facts->least_disk_bytes);
    r = put_origin(client, order, err);
    if (r < 0)
        return r;
    buffer_put_u32(order, json_is_true(json_object_get(client->body, "force")));
    put_warm_up(json_get_text(client->body, "startCmd", ""),
                json_get_text(client->body, "readyCmd", ""), order);

    const json_t *steps = json_object_get(client->body, "steps");
    if (json_array_size(steps) > DOCKERFILE_MAX_STEPS)
        return err_set(err, -E2BIG, "a build has at most %d steps", DOCKERFILE_MAX_STEPS);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        r = put_step(client, json_array_get(steps, i), order, err);
        if (r < 0)
            return r;
    }
    return order->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}
