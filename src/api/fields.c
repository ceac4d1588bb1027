#include "api/fields.h"

#include <ctype.h>

static bool is_empty(const json_t *value)
{
    return (json_is_array(value) || json_is_object(value) || json_is_string(value)) &&
           json_array_size(value) + json_object_size(value) + json_string_length(value) == 0;
}

static int check_type(const struct field *field, const json_t *value, const char *prefix,
                      struct error *err)
{
    static const char *const kinds[] = {
        [JSON_OBJECT] = "an object",
        [JSON_ARRAY] = "a list",
        [JSON_STRING] = "text",
        [JSON_INTEGER] = "a whole number, not negative",
        [FIELD_QUANTITY] = "a number, not negative, or text with a unit",
        [JSON_TRUE] = "true or false",
    };
    bool fits = (json_is_false(value) ? JSON_TRUE : json_typeof(value)) == field->type;

    if (field->type == FIELD_QUANTITY)
        fits = json_is_number(value) || json_is_string(value);
    if (!fits || json_number_value(value) < 0)
        return err_set(err, -EINVAL, "\"%s%s\" must be %s", prefix, field->key, kinds[field->type]);
    if (json_number_value(value) > (double)FIELD_NUMBER_MAX ||
        (field->type == FIELD_QUANTITY && json_string_length(value) >= sizeof(struct quantity)))
        return err_set(err, -ERANGE, "\"%s%s\" is too large", prefix, field->key);
    return 0;
}

/* As timeout_ms and TimeoutMs are. */
static bool are_alike(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, "_-");
        b += strspn(b, "_-");
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

static int refuse_unknown(const char *key, const struct field *fields, const char *prefix,
                          struct error *err)
{
    while (fields->key && (fields->type == JSON_NULL || !are_alike(fields->key, key)))
        fields++;
    if (fields->key)
        return err_set(err, -EINVAL, "the field \"%s%.100s\" is unknown; write \"%s\"", prefix, key,
                       fields->key);
    return err_set(err, -ENOTSUP,
                   "Cloche does not support \"%s%.100s\" here; leave it out, or look up this "
                   "route's fields in /openapi.json",
                   prefix, key);
}

int fields_check(json_t *object, const struct field *fields, const char *prefix, struct error *err)
{
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe (object, next, key, value) {
        const struct field *field = fields;
        int r = 0;

        while (field->key && !str_equal(field->key, key))
            field++;
        if (json_is_null(value) || (field->key && field->type == JSON_NULL && is_empty(value)))
            json_object_del(object, key);
        else if (!field->key)
            r = refuse_unknown(key, fields, prefix, err);
        else if (field->type == JSON_NULL)
            r = err_set(err, -ENOTSUP, "Cloche does not support \"%s%s\"; leave it out", prefix,
                        key);
        else
            r = check_type(field, value, prefix, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int fields_check_texts(const json_t *object, const char *name, size_t limit, struct error *err)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)object, key, value) {
        if (!json_is_string(value))
            return err_set(err, -EINVAL, "\"%s.%.100s\" must be text", name, key);
    }
    if (object && json_dumpb(object, NULL, 0, JSON_COMPACT) > limit)
        return err_set(err, -EFBIG, "\"%s\" may have at most %zu bytes", name, limit);
    return 0;
}

int fields_check_variables(const json_t *object, const char *name, size_t limit, struct error *err)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)object, key, value) {
        if (!*key || strchr(key, '='))
            return err_set(err, -EINVAL, "a variable's name cannot be empty or hold =");
    }
    return fields_check_texts(object, name, limit, err);
}

int fields_check_words(const json_t *list, const char *name, struct error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return err_set(err, -EINVAL, "\"%s[%zu]\" must be text, in quotes", name, i);
    }
    return 0;
}

json_t *fields_take(json_t *object, const struct field *fields)
{
    json_t *taken = json_object();

    for (; fields->key; fields++) {
        if (json_object_set(taken, fields->key, json_object_get(object, fields->key)) == 0)
            json_object_del(object, fields->key);
    }
    return taken;
}

struct quantity fields_spell(const json_t *value)
{
    struct quantity quantity;

    if (json_is_string(value))
        snprintf(quantity.text, sizeof(quantity.text), "%s", json_string_value(value));
    else
        snprintf(quantity.text, sizeof(quantity.text), "%.15g", json_number_value(value));
    return quantity;
}

int fields_read_quantity(const json_t *object, const char *key,
                         int (*parse)(const char *, uint64_t *, struct error *), uint64_t *value,
                         struct error *err)
{
    const json_t *member = json_object_get(object, key);

    int r = member ? parse(fields_spell(member).text, value, err) : 0;
    return r < 0 ? err_wrap(err, r, "\"%s\"", key) : 0;
}
