/* Puts the variables' values into one step. */
#include "build/dockerfile.h"
#include "build/dockerfile_mount.h"

#define MAX_EXPANDED_BYTES (16 * MIB)

struct expanding {
    struct word_rules rules;
    size_t bytes; /* so far */
    struct error *err;
};

static bool has_room(struct expanding *expanding, size_t bytes)
{
    expanding->bytes += bytes;
    if (expanding->bytes > MAX_EXPANDED_BYTES)
        err_set(expanding->err, -E2BIG, "its values come to more than %d MiB",
                (int)(MAX_EXPANDED_BYTES / MIB));
    return expanding->bytes <= MAX_EXPANDED_BYTES;
}

/* These return a new value, or NULL with the error set. */
static json_t *expand_by(struct expanding *expanding, const struct word_rules *rules,
                         const char *word)
{
    AUTO_BUFFER struct buffer text = {0};

    if (dockerfile_expand(word, rules, &text, expanding->err) < 0 || !has_room(expanding, text.len))
        return NULL;
    return json_text((char *)text.data);
}

static json_t *expand_word(struct expanding *expanding, const json_t *word)
{
    return expand_by(expanding, &expanding->rules, json_string_value(word) ?: "");
}

static json_t *expand_document(struct expanding *expanding, const json_t *document)
{
    const struct word_rules rules = {expanding->rules.variables, '\\', true};
    const char *text = json_get_text(document, "text", "");
    bool expands = json_is_true(json_object_get(document, "expands"));

    return json_pack("{s:s, s:o}", "name", json_get_text(document, "name", ""), "text",
                     expands ? expand_by(expanding, &rules, text) : json_string(text));
}

static json_t *expand_mount(struct expanding *expanding, const json_t *text)
{
    json_auto_t *mount = json_object();

    int r = dockerfile_read_mount(json_string_value(text) ?: "", &expanding->rules, mount,
                                  expanding->err);
    if (r < 0 || !has_room(expanding, json_dumpb(mount, NULL, 0, 0)))
        return NULL;
    return json_incref(mount);
}

int dockerfile_expand_step(const json_t *step, const json_t *variables, json_t *expanded,
                           struct error *err)
{
    static const struct member {
        const char *key, *new_key;
        json_t *(*expand)(struct expanding *expanding, const json_t *value);
    } members[] = {
        {"words", "words", expand_word},     {"chown", "chown", expand_word},
        {"chmod", "chmod", expand_word},     {"checksum", "checksum", expand_word},
        {"exclude", "exclude", expand_word}, {"documents", "documents", expand_document},
        {"mount", "mounts", expand_mount},
    };
    char escape = json_is_true(json_object_get(step, "backtick")) ? '`' : '\\';
    struct expanding expanding = {{variables, escape, false}, 0, err};

    err_set(err, -ENOMEM, "out of memory"); /* unless a failure says otherwise */
    for (const struct member *member = members; member < members + ARRAY_LEN(members); member++) {
        const json_t *value = json_object_get(step, member->key);
        if (!value)
            continue;
        json_t *result = json_is_array(value) ? json_array() : member->expand(&expanding, value);
        if (json_object_set_new(expanded, member->new_key, result) < 0)
            return -EINVAL;
        for (size_t i = 0; i < json_array_size(value); i++) {
            json_t *item = member->expand(&expanding, json_array_get(value, i));
            if (json_array_append_new(result, item) < 0)
                return -EINVAL;
        }
    }
    return 0;
}
