/* Each field is a u32 that says whether it is present, and then its value. An array is a u32 count
 * and its items. */
#include "build/answer.h"

#include "jail/child.h"

static bool has_kind(const json_t *value, enum answer_kind kind)
{
    switch (kind) {
    case ANSWER_TEXT:
        return json_is_string(value);
    case ANSWER_FLAG:
        return json_is_boolean(value);
    case ANSWER_NUMBER:
        return json_is_integer(value);
    default:
        return json_is_array(value);
    }
}

static void put_object(struct buffer *out, const struct answer_field *field, const json_t *object)
{
    for (; field->key; field++) {
        const json_t *value = json_object_get(object, field->key);
        buffer_put_u32(out, has_kind(value, field->kind));
        if (!has_kind(value, field->kind))
            continue;
        if (field->kind == ANSWER_TEXT)
            buffer_put_str(out, json_string_value(value));
        else if (field->kind == ANSWER_FLAG)
            buffer_put_u32(out, json_is_true(value));
        else if (field->kind == ANSWER_NUMBER)
            buffer_put_u64(out, (uint64_t)json_integer_value(value));
        else
            buffer_put_u32(out, (uint32_t)json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (field->kind == ANSWER_TEXTS)
                buffer_put_str(out, json_text_at(value, i));
            else
                put_object(out, field->fields, json_array_get(value, i));
        }
    }
}

static void take_object(struct cursor *in, const struct answer_field *field, json_t *object);

static json_t *take_array(struct cursor *in, const struct answer_field *field)
{
    json_t *array = json_array();

    for (uint32_t left = cursor_u32(in); left > 0 && !in->failed; left--) {
        json_t *item = field->kind == ANSWER_TEXTS ? json_string(cursor_str(in)) : json_object();
        if (field->kind == ANSWER_OBJECTS)
            take_object(in, field->fields, item);
        in->failed |= json_array_append_new(array, item) < 0;
    }
    return array;
}

static json_t *take_value(struct cursor *in, const struct answer_field *field)
{
    switch (field->kind) {
    case ANSWER_TEXT:
        return json_string(cursor_str(in));
    case ANSWER_FLAG:
        return json_boolean(cursor_u32(in));
    case ANSWER_NUMBER:
        return json_integer((json_int_t)(cursor_u64(in) & INT64_MAX));
    default:
        return take_array(in, field);
    }
}

static void take_object(struct cursor *in, const struct answer_field *field, json_t *object)
{
    for (; field->key; field++) {
        if (cursor_u32(in) && json_object_set_new(object, field->key, take_value(in, field)) < 0)
            in->failed = true;
    }
}

static int work_in_child(void *context, struct buffer *out, struct error *err)
{
    const struct question *question = context;
    json_auto_t *answer = json_object();

    int r = question->work(question->context, answer, err);
    if (r < 0)
        return r;
    put_object(out, question->fields, answer);
    return 0;
}

int answer_get(const struct question *question, json_t *answer, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    const struct child_job job = {
        question->name,       work_in_child, (void *)question,
        .fds = &question->fd, .fd_count = 1, .confinement = &privilege_only_descriptors,
    };

    int r = child_call(&job, &bytes, err);
    if (r < 0)
        return r;
    struct cursor in = cursor_over(bytes.data, bytes.len);
    take_object(&in, question->fields, answer);
    if (!cursor_finished(&in))
        return err_set(err, -EPROTO, "%s gave a malformed answer", question->name);
    return 0;
}
