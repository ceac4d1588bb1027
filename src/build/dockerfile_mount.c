#include "build/dockerfile_mount.h"

#include "base/units.h"

#include <ctype.h>
#include <strings.h>

enum value_kind {
    VALUE_TEXT,
    VALUE_CHOICE,
    VALUE_FLAG,
    VALUE_OPPOSITE,
    VALUE_OCTAL,
    VALUE_DECIMAL,
    VALUE_SIZE,
};

#define ALL_TYPES "bind, cache, tmpfs, secret, ssh"

/* Lists are written as people read them, since errors show them. */
static const struct option {
    const char *names, *key;
    enum value_kind kind;
    const char *types, *choices;
} options[] = {
    {"type", "type", VALUE_CHOICE, ALL_TYPES, ALL_TYPES},
    {"target, dst, destination", "target", VALUE_TEXT, ALL_TYPES, NULL},
    {"source, src", "source", VALUE_TEXT, "bind, cache, secret", NULL},
    {"from", "from", VALUE_TEXT, "bind, cache", NULL},
    {"id", "id", VALUE_TEXT, ALL_TYPES, NULL},
    {"sharing", "sharing", VALUE_CHOICE, "cache", "shared, private, locked"},
    {"env", "env", VALUE_TEXT, "secret", NULL},
    {"readonly, ro", "readonly", VALUE_FLAG, ALL_TYPES, NULL},
    {"readwrite, rw", "readonly", VALUE_OPPOSITE, ALL_TYPES, NULL},
    {"required", "required", VALUE_FLAG, "secret, ssh", NULL},
    {"mode", "mode", VALUE_OCTAL, "cache, secret, ssh", NULL},
    {"uid", "uid", VALUE_DECIMAL, "cache, secret, ssh", NULL},
    {"gid", "gid", VALUE_DECIMAL, "cache, secret, ssh", NULL},
    {"size", "size", VALUE_SIZE, "tmpfs", NULL},
};

/* The item of `list` that is `word` in any case, as a new string; or NULL. */
static json_t *find_item(const char *list, const char *word)
{
    for (size_t len; (len = strcspn(list, ",")) > 0; list += len + strspn(list + len, ", ")) {
        if (strlen(word) == len && strncasecmp(list, word, len) == 0)
            return json_stringn(list, len);
    }
    return NULL;
}

static bool is_listed(const char *list, const char *word)
{
    json_auto_t *item = find_item(list, word);

    return item != NULL;
}

static json_t *read_number(const char *text, int base, unsigned long long most)
{
    char *end;
    unsigned long long number = strtoull(text, &end, base);

    return isdigit((unsigned char)*text) && !*end && number <= most
               ? json_integer((json_int_t)number)
               : NULL;
}

/* NULL if the option cannot have that value. */
static json_t *read_value(const struct option *option, const char *text)
{
    struct error ignored;
    uint64_t size;

    switch (option->kind) {
    case VALUE_TEXT:
        return json_string(text);
    case VALUE_CHOICE:
        return find_item(option->choices, text);
    case VALUE_OCTAL:
        return read_number(text, 8, 07777);
    case VALUE_DECIMAL:
        return read_number(text, 10, UINT32_MAX);
    case VALUE_SIZE:
        return parse_size(text, &size, &ignored) < 0 || size > INT64_MAX
                   ? NULL
                   : json_integer((json_int_t)size);
    default:
        if (!is_listed("true, t, 1, false, f, 0", text))
            return NULL;
        return json_boolean(is_listed("true, t, 1", text) == (option->kind == VALUE_FLAG));
    }
}

/* A value that is not yet known becomes null. */
static int set_option(char *field, const struct word_rules *rules, json_t *mount, struct error *err)
{
    const char *name = strsep(&field, "=");
    const struct option *option = options;
    AUTO_BUFFER struct buffer text = {0};

    while (option < options + ARRAY_LEN(options) && !is_listed(option->names, name))
        option++;
    if (option == options + ARRAY_LEN(options))
        return err_set(err, -EINVAL, "there is no option '%.40s'", name);
    if (!field && option->kind != VALUE_FLAG && option->kind != VALUE_OPPOSITE)
        return err_set(err, -EINVAL, "write %s=VALUE", name);
    bool has_variable = field && strchr(field, '$');
    if (has_variable && str_equal(option->key, "from"))
        return err_set(err, -EINVAL, "from takes no variable; make a stage of it with FROM ... AS");
    int r = dockerfile_expand(field ?: "true", rules, &text, err);
    if (r < 0)
        return r;
    json_t *value =
        has_variable && !rules->variables ? json_null() : read_value(option, (char *)text.data);
    if (!value)
        return err_set(err, -EINVAL, "%s cannot be '%.40s'%s%s", name, (char *)text.data,
                       option->choices ? "; it is one of " : "", option->choices ?: "");
    if (json_is_string(value) && text.len == 0) {
        json_decref(value);
        json_object_del(mount, option->key);
        return 0;
    }
    return json_object_set_new(mount, option->key, value) < 0
               ? err_set(err, -ENOMEM, "out of memory")
               : 0;
}

/* One field of a line of CSV. Returns what follows its comma, or NULL if it is the last. */
static const char *take_field(const char *text, struct buffer *field)
{
    bool is_quoted = *text == '"';

    for (text += is_quoted; *text && (is_quoted || *text != ','); text++) {
        if (is_quoted && *text == '"' && text[1] != '"') {
            is_quoted = false;
            continue;
        }
        text += is_quoted && *text == '"';
        buffer_put(field, text, 1);
    }
    return *text ? text + 1 : NULL;
}

static int complete_secret(json_t *mount, struct error *err)
{
    json_t *source = json_object_get(mount, "source"), *target = json_object_get(mount, "target");

    if (source && json_object_get(mount, "id"))
        return err_set(err, -EINVAL, "a secret has an id or a source, and not both");
    if (source)
        json_object_set(mount, "id", source);
    json_object_del(mount, "source");
    if (!json_object_get(mount, "id") && !target)
        return err_set(err, -EINVAL, "a secret needs an id or a target");
    if (!json_object_get(mount, "id"))
        json_object_set_new(mount, "id", json_string(basename(json_string_value(target) ?: "")));
    if (!target && !json_object_get(mount, "env"))
        json_object_set_new(
            mount, "target",
            json_sprintf("/run/secrets/%s", basename(json_get_text(mount, "id", ""))));
    return 0;
}

static int complete(json_t *mount, struct error *err)
{
    const char *type = json_get_text(mount, "type", NULL);

    if (!type)
        return 0;
    for (const struct option *option = options; option < options + ARRAY_LEN(options); option++) {
        if (json_object_get(mount, option->key) && !is_listed(option->types, type))
            return err_set(err, -EINVAL, "a %s mount has no option '%s'", type, option->key);
    }
    if (!json_object_get(mount, "readonly"))
        json_object_set_new(mount, "readonly", json_boolean(!is_listed("cache, tmpfs", type)));
    if (str_equal(type, "secret"))
        return complete_secret(mount, err);
    if (!json_object_get(mount, "target"))
        json_object_set_new(mount, "target", json_string("."));
    if (str_equal(json_get_text(mount, "target", ""), "/"))
        return err_set(err, -EINVAL, "the target cannot be /");
    if (str_equal(type, "cache") && !json_object_get(mount, "id"))
        json_object_set(mount, "id", json_object_get(mount, "target"));
    return 0;
}

int dockerfile_read_mount(const char *text, const struct word_rules *rules, json_t *mount,
                          struct error *err)
{
    json_object_set_new(mount, "type", json_string("bind"));
    while (text) {
        AUTO_BUFFER struct buffer field = {0};
        text = take_field(text, &field);
        if (!buffer_text(&field))
            return err_set(err, -ENOMEM, "out of memory");
        int r = set_option((char *)field.data, rules, mount, err);
        if (r < 0)
            return err_wrap(err, r, "--mount");
    }
    int r = complete(mount, err);
    if (r < 0)
        return err_wrap(err, r, "--mount");
    if (str_equal(json_get_text(mount, "type", ""), "ssh") &&
        json_is_true(json_object_get(mount, "required")))
        return err_set(err, -ENOTSUP,
                       "--mount=type=ssh is not supported, since no agent's socket enters a "
                       "sandbox; use HTTPS with --secret");
    return 0;
}
