#include "build/dockerfile_child.h"

#include "build/dockerfile.h"
#include "jail/child.h"

/* All that a Dockerfile's step can have. A plan's steps have more, such as the path of an upload,
 * which the parser must not be able to choose. */
static const struct field {
    const char *key;
    bool is_list;
} fields[] = {
    {"type", false},  {"text", false}, {"chown", false},
    {"chmod", false}, {"words", true}, {"argv", true},
};

static int call_confined(int (*work)(void *, struct buffer *, struct error *), const void *context,
                         struct buffer *answer, struct error *err)
{
    const struct child_job job = {"the Dockerfile's parser", work, (void *)context,
                                  .confinement = &privilege_only_descriptors};

    return child_call(&job, answer, err);
}

static int malformed(struct error *err)
{
    return err_set(err, -EPROTO, "the Dockerfile's parser gave a malformed answer");
}

/* u32 whether there is a value; and then a str, or u32 a count and that many */
static void put_field(struct buffer *answer, const struct field *field, const json_t *value)
{
    buffer_put_u32(answer, value != NULL);
    if (!value)
        return;
    if (!field->is_list) {
        buffer_put_str(answer, json_string_value(value) ?: "");
        return;
    }
    buffer_put_u32(answer, (uint32_t)json_array_size(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        buffer_put_str(answer, json_string_value(json_array_get(value, i)) ?: "");
}

static void take_field(struct cursor *answer, const struct field *field, json_t *step)
{
    if (!cursor_u32(answer))
        return;
    json_t *value = field->is_list ? json_array() : json_string(cursor_str(answer));
    for (uint32_t left = field->is_list ? cursor_u32(answer) : 0; left && !answer->failed; left--)
        answer->failed |= json_array_append_new(value, json_string(cursor_str(answer))) < 0;
    answer->failed |= json_object_set_new(step, field->key, value) < 0;
}

static int parse(void *text, struct buffer *answer, struct error *err)
{
    json_auto_t *steps = json_array();

    int r = dockerfile_parse(text, steps, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        for (const struct field *field = fields; field < fields + ARRAY_LEN(fields); field++)
            put_field(answer, field, json_object_get(json_array_get(steps, i), field->key));
    }
    return 0;
}

int dockerfile_parse_confined(const char *text, json_t *steps, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};

    int r = call_confined(parse, text, &bytes, err);
    if (r < 0)
        return r;
    struct cursor answer = cursor_over(bytes.data, bytes.len);
    for (size_t count = 0; count <= DOCKERFILE_MAX_STEPS && cursor_left(&answer) > 0; count++) {
        json_t *step = json_object();
        for (const struct field *field = fields; field < fields + ARRAY_LEN(fields); field++)
            take_field(&answer, field, step);
        json_array_append_new(steps, step);
    }
    return cursor_finished(&answer) ? 0 : malformed(err);
}

struct expansion {
    const json_t *words, *variables;
};

static int expand(void *context, struct buffer *answer, struct error *err)
{
    const struct expansion *expansion = context;

    for (size_t i = 0; i < json_array_size(expansion->words); i++) {
        const char *word = json_string_value(json_array_get(expansion->words, i)) ?: "";
        AUTO_BUFFER struct buffer text = {0};
        int r = dockerfile_expand(word, expansion->variables, &text, err);
        if (r < 0)
            return r;
        buffer_put_str(answer, (char *)text.data);
    }
    return 0;
}

int dockerfile_expand_confined(const json_t *words, const json_t *variables, json_t *expanded,
                               struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};

    int r = call_confined(expand, &(struct expansion){words, variables}, &bytes, err);
    if (r < 0)
        return r;
    struct cursor answer = cursor_over(bytes.data, bytes.len);
    for (size_t i = 0; i < json_array_size(words); i++) {
        if (json_array_append_new(expanded, json_string(cursor_str(&answer))) < 0)
            return err_set(err, -EINVAL, "it is not UTF-8 text");
    }
    return cursor_finished(&answer) ? 0 : malformed(err);
}
