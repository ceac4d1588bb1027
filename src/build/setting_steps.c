#include "build/setting_steps.h"

#include "base/text.h"
#include "build/image_config.h"
#include "build/sdk_image.h"

#include <strings.h>

#define VARIABLES_MAX_BYTES (2 * MIB) /* about the most that Linux passes to a program */

static json_t *config_of(const struct progress *progress)
{
    return image_config_of(progress->stage->settings);
}

/* Takes `list`, which may be NULL. */
static void set_list(const struct progress *progress, const char *key, json_t *list)
{
    json_object_del(config_of(progress), key);
    if (json_array_size(list) > 0)
        json_object_set(config_of(progress), key, list);
    json_decref(list);
}

static json_t *copy_of_list(const struct progress *progress, const char *key)
{
    return json_copy(json_object_get(config_of(progress), key)) ?: json_array();
}

static int check_variables(const json_t *variables, struct error *err)
{
    if (json_dumpb(variables, NULL, 0, 0) > VARIABLES_MAX_BYTES)
        return err_set(err, -E2BIG, "the variables come to more than %d MiB",
                       (int)(VARIABLES_MAX_BYTES / MIB));
    return 0;
}

int arg_step(struct progress *progress, const json_t *words, struct error *err)
{
    const char *word = json_text_at(words, 0);
    size_t len = strcspn(word, "=");
    json_auto_t *value = word[len] ? json_string(word + len + 1)
                                   : json_incref(json_object_getn(progress->outer, word, len));

    json_object_deln(progress->unused, word, len);
    if (!value)
        return 0;
    if (!json_object_getn(progress->scope->from_env, word, len))
        json_object_setn(progress->scope->arguments, word, len, value);
    else if (!json_equal(value, json_object_getn(progress_env(progress), word, len)))
        say("%.*s keeps the value that ENV gave it", (int)len, word);
    return check_variables(progress->scope->arguments, err);
}

int env_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *env = progress_is_e2b(progress) ? progress->stage->build_env : progress_env(progress);
    bool unsets = json_is_true(json_object_get(progress->step, "unset"));

    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_text_at(words, i);
        size_t len = strcspn(word, "=");
        if (len == 0 || (!unsets && !word[len]))
            return err_set(err, -EINVAL, "a variable needs a name");
        json_object_deln(progress->scope->arguments, word, len);
        if (unsets) {
            json_object_deln(env, word, len);
            json_object_deln(progress->scope->from_env, word, len);
        } else {
            json_object_setn_new(env, word, len, json_string(word + len + 1));
            json_object_setn_new(progress->scope->from_env, word, len, json_true());
        }
    }
    progress_ensure_path(progress);
    return check_variables(env, err);
}

int user_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_object_set(progress->stage->settings, "user", json_array_get(words, 0));
    if (!progress_is_e2b(progress))
        return 0;
    return sdk_image_add_user(progress->stage, json_text_at(words, 0), err);
}

/* A new list: the step's exec form, or its shell form for the stage's shell. */
static json_t *argv_of(const struct progress *progress, const json_t *step)
{
    json_t *command = json_object_get(step, "command");

    if (!command)
        return json_copy(json_object_get(step, "argv"));
    json_t *argv = json_copy(json_object_get(config_of(progress), "shell"))
                       ?: json_pack("[s, s]", "/bin/sh", "-c");
    json_array_append(argv, command);
    return argv;
}

int shell_step(struct progress *progress, const json_t *words, struct error *err)
{
    (void)words, (void)err;
    set_list(progress, "shell", argv_of(progress, progress->step));
    return 0;
}

int cmd_step(struct progress *progress, const json_t *words, struct error *err)
{
    (void)words, (void)err;
    set_list(progress, "cmd", argv_of(progress, progress->step));
    progress->scope->has_cmd = true;
    return 0;
}

int entrypoint_step(struct progress *progress, const json_t *words, struct error *err)
{
    (void)words, (void)err;
    set_list(progress, "entrypoint", argv_of(progress, progress->step));
    if (!progress->scope->has_cmd) /* the base's was meant for another program */
        set_list(progress, "cmd", NULL);
    return 0;
}

/* Kept as an image has it: CMD and a program's words, or CMD-SHELL and a command. */
int healthcheck_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *command = json_object_get(progress->step, "command");
    json_t *test = json_copy(json_object_get(progress->step, "argv"));

    (void)words, (void)err;
    json_array_insert_new(test, 0, json_string("CMD"));
    set_list(progress, "healthcheck", test ?: json_pack("[s, O]", "CMD-SHELL", command));
    return 0;
}

static bool names_path(const json_t *words, const char *path, const struct progress *progress)
{
    char one[PATH_MAX], other[PATH_MAX];
    struct error ignored;

    for (size_t i = 0; i < json_array_size(words); i++) {
        if (progress_path(progress, path, one, &ignored) == 0 &&
            progress_path(progress, json_text_at(words, i), other, &ignored) == 0 &&
            str_equal(one, other))
            return true;
    }
    return false;
}

int volume_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_auto_t *volumes = copy_of_list(progress, "volumes");

    if (json_array_size(volumes) + json_array_size(words) > IMAGE_CONFIG_MAX_VOLUMES)
        return err_set(err, -E2BIG, "there are more than %d volumes", IMAGE_CONFIG_MAX_VOLUMES);
    for (size_t i = json_array_size(volumes); i-- > 0;) {
        if (names_path(words, json_text_at(volumes, i), progress))
            json_array_remove(volumes, i);
    }
    if (!json_is_true(json_object_get(progress->step, "unset")))
        json_array_extend(volumes, (json_t *)words);
    set_list(progress, "volumes", json_incref(volumes));
    return 0;
}

int onbuild_step(struct progress *progress, const json_t *words, struct error *err)
{
    json_t *triggers = copy_of_list(progress, "onbuild");

    (void)words, (void)err;
    json_array_append(triggers, json_object_get(progress->step, "command"));
    set_list(progress, "onbuild", triggers);
    return 0;
}

void settings_reset(struct progress *progress, const json_t *fields)
{
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const char *field = json_text_at(fields, i);
        if (str_equal(field, "env")) {
            json_object_clear(progress_env(progress));
            json_object_clear(progress->scope->from_env);
        } else if (str_equal(field, "user") || str_equal(field, "workdir")) {
            json_object_del(progress->stage->settings, field);
        } else {
            set_list(progress, str_equal(field, "volume") ? "volumes" : field, NULL);
        }
    }
    progress_ensure_path(progress);
}

/* One that is given in any case is set in both. */
static json_t *proxies_for(const struct progress *progress)
{
    static const char *const names[] = {"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy",
                                        "FTP_PROXY",  "ftp_proxy",  "NO_PROXY",    "no_proxy",
                                        "ALL_PROXY",  "all_proxy"};
    json_t *proxies = json_object(), *value;
    const char *given;

    json_object_foreach (json_object_get(progress->stage->plan, "arguments"), given, value) {
        for (size_t i = 0; i < ARRAY_LEN(names); i++) {
            if (strcasecmp(given, names[i]) != 0)
                continue;
            json_object_del(progress->unused, given);
            if (!json_object_get(progress->scope->arguments, names[i]) &&
                !json_object_get(progress->scope->from_env, names[i]))
                json_object_set(proxies, names[i], value);
        }
    }
    return proxies;
}

void settings_complete_run(const struct progress *progress, json_t *step)
{
    json_t *env = json_copy(progress->scope->arguments), *mounts = json_object_get(step, "mounts");

    json_object_update(env, progress->stage->build_env);
    json_object_set_new(step, "env", env);
    json_object_set_new(step, "proxies", proxies_for(progress));
    json_object_set_new(step, "argv", argv_of(progress, step));
    for (size_t i = json_array_size(mounts); i-- > 0;) {
        if (str_equal(json_get_text(json_array_get(mounts, i), "type", ""), "ssh"))
            json_array_remove(mounts, i);
    }
}
