#include "policy/file.h"

#include "base/text.h"

int policy_file_parse(struct policy_file *file, const char *name, const uint8_t *bytes, size_t len,
                      struct error *err)
{
    json_error_t problem;

    *file = (struct policy_file){.name = name};
    buffer_put(&file->text, bytes, len);
    int r = text_decode(&file->text, name, err);
    if (r < 0)
        return r;

    file->json =
        json_loadb((char *)file->text.data, file->text.len, JSON_REJECT_DUPLICATES, &problem);
    if (!file->json)
        return err_set(err, -EINVAL, "%s:%d:%d: it is not valid JSON: %s", name, problem.line,
                       problem.column, problem.text);

    const json_t *version = json_object_get(file->json, "version");
    if (!version)
        return err_set(err, -EINVAL, "%s:1:1: a policy is an object that begins {\"version\": %d",
                       name, POLICY_FILE_VERSION);
    if (json_number_value(version) == POLICY_FILE_VERSION)
        return 0;
    err_record_set(err, 0, "this release reads version %d, written as a number",
                   POLICY_FILE_VERSION);
    return policy_file_blame(file, &(struct json_place){{{"version", 0}}, 1}, -EPROTONOSUPPORT,
                             err);
}

void policy_file_done(struct policy_file *file)
{
    buffer_done(&file->text);
    json_decref(file->json);
    file->json = NULL;
}

static const char *skip_punctuation(const char *text)
{
    return text + strspn(text, " \t\r\n,:");
}

/* Jansson keeps no positions, but says how much of the text one value took. */
static json_t *take_value(const char **text)
{
    json_error_t end;

    json_t *value = json_loads(*text, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    *text = skip_punctuation(*text + (value ? (size_t)end.position : strlen(*text)));
    return value;
}

/* From an object or array at `text` to its member. Returns where that begins, and sets its value.
 */
static const char *find_member(const char **text, const char *key, size_t index)
{
    *text = skip_punctuation(*text + (**text != '\0'));
    for (size_t i = 0; **text; i++) {
        const char *member = *text;
        json_auto_t *name = key ? take_value(text) : NULL;
        if (key ? str_equal(json_string_value(name) ?: "", key) : i == index)
            return member;
        json_decref(take_value(text));
    }
    return *text;
}

int policy_file_blame(const struct policy_file *file, const struct json_place *place, int code,
                      struct error *err)
{
    const char *start = (const char *)file->text.data, *value = skip_punctuation(start),
               *fault = value;
    unsigned line = 1, column = 1;
    char path[400] = "";

    for (size_t i = 0; i < place->depth; i++) {
        const char *key = place->steps[i].key;
        size_t used = strlen(path);
        fault = find_member(&value, key, place->steps[i].index);
        if (key)
            snprintf(path + used, sizeof(path) - used, "%s%.80s", i ? "." : "", key);
        else
            snprintf(path + used, sizeof(path) - used, "[%zu]", place->steps[i].index);
    }
    for (const char *next = start; next < fault; next++) {
        line += *next == '\n';
        column = *next == '\n' ? 1 : column + ((*next & 0xc0) != 0x80);
    }
    return err_wrap(err, code, "%s:%u:%u: %s", file->name, line, column, path);
}
