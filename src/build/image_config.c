#include "build/image_config.h"

#include "base/io.h"
#include "build/answer.h"
#include "build/platform.h"

#define CONFIG_MAX_BYTES (4 * MIB)

static const struct answer_field fields[] = {
    {"platform", ANSWER_TEXT, NULL},
    {"user", ANSWER_TEXT, NULL},
    {"workdir", ANSWER_TEXT, NULL},
    {"env", ANSWER_TEXTS, NULL},
    {"shell", ANSWER_TEXTS, NULL},
    {"entrypoint", ANSWER_TEXTS, NULL},
    {"cmd", ANSWER_TEXTS, NULL},
    {"healthcheck", ANSWER_TEXTS, NULL},
    {"volumes", ANSWER_TEXTS, NULL},
    {"onbuild", ANSWER_TEXTS, NULL},
    {0},
};

static json_t *names_in(json_t *object)
{
    json_t *names = json_array(), *value;
    const char *name;

    json_object_foreach (object, name, value)
        json_array_append_new(names, json_string(name));
    return names;
}

static int parse(const void *fd, json_t *answer, struct error *err)
{
    static const char *const renamed[][2] = {
        {"User", "user"},   {"WorkingDir", "workdir"},    {"Env", "env"},         {"Cmd", "cmd"},
        {"Shell", "shell"}, {"Entrypoint", "entrypoint"}, {"OnBuild", "onbuild"},
    };
    AUTO_BUFFER struct buffer text = {0};

    if (read_all(*(const int *)fd, &text, CONFIG_MAX_BYTES) < 0)
        return err_sys(err, "read its configuration");
    json_auto_t *image = json_loadb((char *)text.data, text.len, 0, NULL);
    if (!json_is_object(image))
        return err_set(err, -EBADMSG, "its configuration is not JSON");

    const json_t *config = json_object_get(image, "config");
    const char *processor = json_get_text(image, "architecture", "");
    for (size_t i = 0; i < ARRAY_LEN(renamed); i++)
        json_object_set(answer, renamed[i][1], json_object_get(config, renamed[i][0]));
    json_object_set(answer, "healthcheck",
                    json_object_get(json_object_get(config, "Healthcheck"), "Test"));
    json_object_set_new(answer, "volumes", names_in(json_object_get(config, "Volumes")));
    json_object_set_new(answer, "platform",
                        json_sprintf("%s/%s", json_get_text(image, "os", "linux"),
                                     *processor ? processor : platform_processor()));
    return 0;
}

int image_config_read(int fd, json_t *settings, struct error *err)
{
    json_auto_t *answer = json_object();
    const char *key;
    json_t *value;
    size_t index;

    int r =
        answer_get(&(struct question){"the image's parser", parse, &fd, fd, fields}, answer, err);
    if (r < 0)
        return r;
    const char *workdir = json_get_text(answer, "workdir", "");
    json_object_set_new(settings, "user", json_string(json_get_text(answer, "user", "")));
    json_object_set_new(settings, "workdir",
                        json_sprintf("%s%s", strchr("/", *workdir) ? "" : "/", workdir));
    json_array_foreach (json_object_get(answer, "env"), index, value) {
        const char *variable = json_string_value(value), *equals = strchr(variable, '=');
        if (equals && equals != variable)
            json_object_setn_new(json_object_get(settings, "env"), variable,
                                 (size_t)(equals - variable), json_string(equals + 1));
    }
    json_object_foreach (answer, key, value) {
        if (json_array_size(value) > 0 && !str_equal(key, "env"))
            json_object_set(image_config_of(settings), key, value);
    }
    return platform_check(json_get_text(answer, "platform", ""), err);
}

json_t *image_config_of(json_t *settings)
{
    if (!json_is_object(json_object_get(settings, "config")))
        json_object_set_new(settings, "config", json_object());
    return json_object_get(settings, "config");
}
