#include "build/dockerfile_child.h"

#include "base/text.h"
#include "build/answer.h"

#define PARSER "the Dockerfile's parser"

static const struct answer_field document_fields[] = {
    {"name", ANSWER_TEXT, NULL},
    {"text", ANSWER_TEXT, NULL},
    {"expands", ANSWER_FLAG, NULL},
    {0},
};

/* All that a Dockerfile's step can have. A plan's steps have more, such as the path of an upload,
 * which the parser must not be able to choose. */
static const struct answer_field step_fields[] = {
    {"type", ANSWER_TEXT, NULL},
    {"text", ANSWER_TEXT, NULL},
    {"line", ANSWER_NUMBER, NULL},
    {"words", ANSWER_TEXTS, NULL},
    {"argv", ANSWER_TEXTS, NULL},
    {"command", ANSWER_TEXT, NULL},
    {"documents", ANSWER_OBJECTS, document_fields},
    {"name", ANSWER_TEXT, NULL},
    {"chown", ANSWER_TEXT, NULL},
    {"chmod", ANSWER_TEXT, NULL},
    {"checksum", ANSWER_TEXT, NULL},
    {"exclude", ANSWER_TEXTS, NULL},
    {"mount", ANSWER_TEXTS, NULL},
    {"from", ANSWER_TEXT, NULL},
    {"link", ANSWER_FLAG, NULL},
    {"parents", ANSWER_FLAG, NULL},
    {"unpack", ANSWER_FLAG, NULL},
    {"keep-git-dir", ANSWER_FLAG, NULL},
    {"network", ANSWER_TEXT, NULL},
    {"reset", ANSWER_TEXTS, NULL},
    {"unset", ANSWER_FLAG, NULL},
    {"sources", ANSWER_TEXTS, NULL},
    {"backtick", ANSWER_FLAG, NULL},
    {"refusal", ANSWER_TEXT, NULL},
    {0},
};

static const struct answer_field fault_fields[] = {
    {"line", ANSWER_NUMBER, NULL},
    {"text", ANSWER_TEXT, NULL},
    {0},
};

static const struct answer_field file_fields[] = {
    {"faults", ANSWER_OBJECTS, fault_fields},
    {"steps", ANSWER_OBJECTS, step_fields},
    {"outer", ANSWER_TEXTS, NULL},
    {"target", ANSWER_NUMBER, NULL},
    {0},
};

static const struct answer_field mount_fields[] = {
    {"type", ANSWER_TEXT, NULL},     {"target", ANSWER_TEXT, NULL},
    {"source", ANSWER_TEXT, NULL},   {"from", ANSWER_TEXT, NULL},
    {"id", ANSWER_TEXT, NULL},       {"sharing", ANSWER_TEXT, NULL},
    {"env", ANSWER_TEXT, NULL},      {"readonly", ANSWER_FLAG, NULL},
    {"required", ANSWER_FLAG, NULL}, {"mode", ANSWER_NUMBER, NULL},
    {"uid", ANSWER_NUMBER, NULL},    {"gid", ANSWER_NUMBER, NULL},
    {"size", ANSWER_NUMBER, NULL},   {0},
};

static const struct answer_field expanded_fields[] = {
    {"words", ANSWER_TEXTS, NULL},
    {"chown", ANSWER_TEXT, NULL},
    {"chmod", ANSWER_TEXT, NULL},
    {"checksum", ANSWER_TEXT, NULL},
    {"exclude", ANSWER_TEXTS, NULL},
    {"documents", ANSWER_OBJECTS, document_fields},
    {"mounts", ANSWER_OBJECTS, mount_fields},
    {0},
};

static int malformed(struct error *err)
{
    return err_set(err, -EPROTO, PARSER " gave a malformed answer");
}

static int parse(const void *source, json_t *answer, struct error *err)
{
    (void)err;
    dockerfile_parse(source, answer);
    return 0;
}

static int report_faults(const json_t *faults, const char *name, struct error *err)
{
    size_t count = MIN(json_array_size(faults), DOCKERFILE_MAX_FAULTS);

    for (size_t i = 0; i < count; i++) {
        const json_t *fault = json_array_get(faults, i);
        err_set(err, -EINVAL, "%s", json_get_text(fault, "text", ""));
        if (json_get_int(fault, "line") > 0)
            err_wrap(err, -EINVAL, "line %lld", json_get_int(fault, "line"));
        err_wrap(err, -EINVAL, "%s", name);
        if (count == 1)
            return -EINVAL;
        say("%s", err->text);
    }
    return err_set(err, -EINVAL, "%s has %s%zu faults", name,
                   count == DOCKERFILE_MAX_FAULTS ? "at least " : "", count);
}

int dockerfile_parse_confined(const struct dockerfile_source *source, const char *name,
                              json_t *plan, struct error *err)
{
    json_auto_t *parsed = json_object();

    int r = answer_get(&(struct question){PARSER, parse, source, -1, file_fields}, parsed, err);
    if (r < 0)
        return r;
    if (json_array_size(json_object_get(parsed, "faults")) > 0)
        return report_faults(json_object_get(parsed, "faults"), name, err);
    if (json_array_size(json_object_get(parsed, "steps")) > DOCKERFILE_MAX_STEPS)
        return malformed(err);
    json_object_del(parsed, "faults");
    return json_object_update(plan, parsed) < 0 ? err_set(err, -ENOMEM, "out of memory") : 0;
}

struct expansion {
    const json_t *step, *variables;
};

static int expand(const void *context, json_t *answer, struct error *err)
{
    const struct expansion *expansion = context;

    return dockerfile_expand_step(expansion->step, expansion->variables, answer, err);
}

/* The answer has what the step had and no more, so that an SDK's step, whose words a client chose,
 * cannot come back with a mount or another source. */
static bool fits(const json_t *answer, const json_t *step)
{
    const json_t *documents = json_object_get(answer, "documents");

    for (const struct answer_field *field = expanded_fields; field->key; field++) {
        const json_t *after = json_object_get(answer, field->key);
        const json_t *before =
            json_object_get(step, str_equal(field->key, "mounts") ? "mount" : field->key);
        if (!after != !before || json_array_size(after) != json_array_size(before))
            return false;
    }
    for (size_t i = 0; i < json_array_size(documents); i++) {
        if (!dockerfile_is_file_name(json_get_text(json_array_get(documents, i), "name", "")))
            return false;
    }
    return true;
}

static bool is_plain(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!is_plain(json_array_get(value, i)))
            return false;
    }
    return !json_is_object(value) && !strpbrk(json_string_value(value) ?: "", DOCKERFILE_SPECIALS);
}

/* Most steps are their own expansion, and a cached rebuild should not wait for a child each. */
static bool needs_expansion(const json_t *step)
{
    for (const struct answer_field *field = expanded_fields; field->key; field++) {
        if (!is_plain(json_object_get(step, field->key)))
            return true;
    }
    return json_object_get(step, "mount") != NULL;
}

int dockerfile_expand_confined(const json_t *step, const json_t *variables, json_t **ret_step,
                               struct error *err)
{
    const struct expansion expansion = {step, variables};
    json_auto_t *answer = json_object();

    if (needs_expansion(step)) {
        const struct question question = {PARSER, expand, &expansion, -1, expanded_fields};
        int r = answer_get(&question, answer, err);
        if (r < 0)
            return r;
        if (!fits(answer, step))
            return malformed(err);
    }
    if (json_object_update_missing(answer, (json_t *)step) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    *ret_step = json_incref(answer);
    return 0;
}
