#include "base/json.h"

#include "base/encoding.h"
#include "base/io.h"
#include "base/text.h"

int json_load_versioned(int dir_fd, const char *name, int version, json_t **ret, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK);
    AUTO_BUFFER struct buffer text = {0};
    json_error_t problem;

    if (fd < 0 || read_all(fd, &text, MIB) < 0)
        return err_sys(err, "read %s", name);
    int r = text_decode(&text, name, err);
    if (r < 0)
        return r == -EINVAL ? -EBADMSG : r;
    json_auto_t *value = json_loadb((char *)text.data, text.len, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        return err_set(err, -EBADMSG, "%s, line %d: %s", name, problem.line, problem.text);

    json_int_t found = json_integer_value(json_object_get(value, "version"));
    if (found == 0)
        return err_set(err, -EBADMSG, "%s needs \"version\": %d, as a whole number", name, version);
    if (found != version)
        return err_set(err, -EPROTONOSUPPORT,
                       "%s has format version %lld, and this release of cloche reads version %d",
                       name, found, version);
    *ret = json_incref(value);
    return 0;
}

int json_create(int dir_fd, const char *name, const json_t *value, struct error *err)
{
    AUTO_FREE char *text = json_dumps(value, JSON_INDENT(2) | JSON_SORT_KEYS);
    AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (!text || fd < 0 || dprintf(fd, "%s\n", text) < 0)
        return err_sys(err, "write %s", name);
    return take_fd(&fd);
}

int json_save(int dir_fd, const char *name, const json_t *value, struct error *err)
{
    AUTO_CLOSE int fd = json_create(dir_fd, name, value, err);

    if (fd < 0)
        return fd;
    return fsync(fd) < 0 ? err_sys(err, "write %s", name) : 0;
}

static int set_buffer(json_t *object, const char *key, const struct buffer *text)
{
    const char *chars = text->data ? (const char *)text->data : "";

    return text->failed ? -1 : json_object_set_new(object, key, json_stringn(chars, text->len));
}

int json_set_bytes(json_t *object, const char *key, const void *data, size_t len)
{
    AUTO_BUFFER struct buffer text = {0};
    char exact_key[64];

    bool faithful = text_to_utf8(&text, data, len);
    int r = set_buffer(object, key, &text);
    if (r < 0 || faithful)
        return r;

    text.len = 0;
    base64_put(&text, data, len);
    snprintf(exact_key, sizeof(exact_key), "%s_base64", key);
    return set_buffer(object, exact_key, &text);
}

json_t *json_text(const char *text)
{
    AUTO_BUFFER struct buffer valid = {0};

    text_to_utf8(&valid, text, strlen(text));
    return json_string(buffer_text(&valid));
}

const char *json_get_text(const json_t *object, const char *key, const char *otherwise)
{
    return json_string_value(json_object_get(object, key)) ?: otherwise;
}

const char *json_text_at(const json_t *array, size_t index)
{
    return json_string_value(json_array_get(array, index)) ?: "";
}

json_int_t json_get_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

void json_add_to_count(json_t *counts, const char *key, int change)
{
    json_int_t count = json_get_int(counts, key) + change;

    if (count != 0)
        json_object_set_new_nocheck(counts, key, json_integer(count));
    else
        json_object_del(counts, key);
}

int json_print(const json_t *value, struct error *err)
{
    /* ASCII, so that no terminal acts on a control character beyond those that JSON escapes. */
    AUTO_FREE char *text = json_dumps(value, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    if (write_all(STDOUT_FILENO, text, strlen(text)) < 0 || write_all(STDOUT_FILENO, "\n", 1) < 0)
        return err_sys(err, "write to standard output");
    return 0;
}

bool json_is_shallow(const char *text)
{
    int depth = 0;

    for (bool quoted = false; *text && depth <= JSON_NESTING_MAX; text++) {
        quoted ^= *text == '"';
        if (quoted)
            text += *text == '\\' && text[1];
        else
            depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
    }
    return depth <= JSON_NESTING_MAX;
}
