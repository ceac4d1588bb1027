#include "api/fields.h"

static bool is_empty(const json_t *value)
{
    return (json_is_array(value) || json_is_object(value) || json_is_string(value)) &&
           json_array_size(value) + json_object_size(value) + json_string_length(value) == 0;
}

int fields_check(json_t *object, const struct field *fields, const char *prefix, struct error *err)
{
    static const char *const kinds[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "text",
                                        [JSON_INTEGER] = "a whole number, not negative",
                                        [JSON_TRUE] = "true or false"};
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe (object, next, key, value) {
        const struct field *field = fields;
        while (field->key && !str_equal(field->key, key))
            field++;
        if (json_is_null(value) || (field->key && field->type == JSON_NULL && is_empty(value)))
            json_object_del(object, key);
        else if (!field->key || field->type == JSON_NULL)
            return err_set(err, -ENOTSUP, "Cloche does not support \"%s%.100s\"; leave it out",
                           prefix, key);
        else if ((json_is_false(value) ? JSON_TRUE : json_typeof(value)) != field->type ||
                 json_integer_value(value) < 0 || json_integer_value(value) > FIELD_NUMBER_MAX)
            return err_set(err, -EINVAL, "\"%s%s\" must be %s", prefix, key, kinds[field->type]);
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
