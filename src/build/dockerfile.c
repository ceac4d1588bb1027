#include "build/dockerfile.h"

#include "build/dockerfile_instruction.h"
#include "build/platform.h"

#include <strings.h>

struct parse {
    const struct dockerfile_source *source;
    struct lines lines;
    json_t *steps, *outer;
};

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

ssize_t dockerfile_find_stage(const json_t *steps, const char *name, size_t before,
                              bool takes_numbers)
{
    bool by_number = takes_numbers && is_number(name);
    unsigned long number = 0, wanted = strtoul(name, NULL, 10);
    ssize_t found = -1;

    for (size_t i = 0; i < before && *name; i++) {
        const json_t *step = json_array_get(steps, i);
        if (!step_is(step, "FROM"))
            continue;
        if (by_number ? number++ == wanted : strcasecmp(json_get_text(step, "name", ""), name) == 0)
            found = (ssize_t)i;
    }
    return found;
}

/* Each of an ARG's names becomes a step, since its default may use the names before it. */
static void add_step(const struct parse *parse, json_t *step)
{
    json_auto_t *words = json_incref(json_object_get(step, "words"));

    if (!step_is(step, "ARG") || json_array_size(words) < 2) {
        json_array_append(parse->steps, step);
        return;
    }
    for (size_t i = 0; i < MIN(json_array_size(words), DOCKERFILE_MAX_STEPS + 1); i++) {
        json_t *single = json_copy(step);
        json_object_set_new(single, "words", json_pack("[O]", json_array_get(words, i)));
        json_object_set_new(single, "text", json_sprintf("ARG %s", json_text_at(words, i)));
        json_array_append_new(parse->steps, single);
    }
}

static void read_steps(struct parse *parse)
{
    AUTO_BUFFER struct buffer text = {0};
    bool has_begun = parse->source->is_trigger;

    while (lines_next(&parse->lines, &text)) {
        json_auto_t *step = json_object();
        size_t faults = json_array_size(parse->lines.faults);
        dockerfile_read_instruction(&parse->lines, (char *)text.data, parse->source->is_trigger,
                                    step);
        if (json_array_size(parse->lines.faults) > faults)
            json_object_set_new(step, "is_faulty", json_true());
        if (!json_object_get(step, "type"))
            continue;
        if (!has_begun && !step_is(step, "FROM") && !step_is(step, "ARG"))
            lines_fault(&parse->lines,
                        "a Dockerfile begins with FROM, and only ARG may come before that");
        has_begun |= !step_is(step, "ARG");
        add_step(parse, step);
        if (json_array_size(parse->steps) > DOCKERFILE_MAX_STEPS) {
            lines_fault(&parse->lines, "there are more than %d steps", DOCKERFILE_MAX_STEPS);
            return;
        }
    }
    parse->lines.first = MAX(parse->lines.number, 1);
    if (!has_begun)
        lines_fault(&parse->lines, "a Dockerfile begins with FROM, and this has none");
}

/* The step that later faults are about. */
static json_t *visit(struct parse *parse, size_t index)
{
    json_t *step = json_array_get(parse->steps, index);

    parse->lines.first = (unsigned)json_get_int(step, "line");
    return step;
}

/* With the outer ARGs. NULL after a fault, which is noted once. */
static json_t *expand_outside(const struct parse *parse, const json_t *step, const char *word)
{
    const struct word_rules rules = {parse->outer, parse->lines.escape, false};
    AUTO_BUFFER struct buffer text = {0};
    struct error err;

    if (json_object_get(step, "is_faulty"))
        return NULL;
    if (dockerfile_expand(word, &rules, &text, &err) == 0)
        return json_string((char *)text.data);
    lines_fault(&parse->lines, "%s", err.text);
    return NULL;
}

static void predefine(const struct parse *parse, const char *target)
{
    const char *name;
    json_t *value;

    for (const char *const *side = (const char *const[]){"BUILD", "TARGET", NULL}; *side; side++) {
        json_auto_t *facts =
            json_pack("{s:s+, s:s, s:s, s:s, s:s}", "PLATFORM", "linux/", platform_processor(),
                      "OS", "linux", "OSVERSION", "", "ARCH", platform_processor(), "VARIANT", "");
        json_object_foreach (facts, name, value) {
            char whole[32];
            snprintf(whole, sizeof(whole), "%s%s", *side, name);
            json_object_set(parse->outer, whole, value);
        }
    }
    json_object_set_new(parse->outer, "TARGETSTAGE", json_string(target));
    json_object_update_existing(parse->outer, (json_t *)parse->source->arguments);
}

/* Takes the steps from before the first FROM out of the list. */
static void take_outer_arguments(struct parse *parse)
{
    while (json_array_size(parse->steps) > 0 && !step_is(visit(parse, 0), "FROM")) {
        const json_t *step = visit(parse, 0);
        const char *word =
            step_is(step, "ARG") ? json_text_at(json_object_get(step, "words"), 0) : "";
        size_t len = strcspn(word, "=");
        json_t *value = json_incref(json_object_getn(parse->source->arguments, word, len));
        if (!value && word[len])
            value = expand_outside(parse, step, word + len + 1);
        json_object_setn_new(parse->outer, word, len, value);
        json_array_remove(parse->steps, 0);
    }
}

static void check_platform(const struct parse *parse, json_t *step)
{
    const char *word = json_get_text(step, "platform", "");
    json_auto_t *platform = *word ? expand_outside(parse, step, word) : NULL;
    struct error err;

    if (platform && json_string_length(platform) == 0)
        lines_fault(&parse->lines, "--platform=%.80s is empty; its ARG must come before any FROM",
                    word);
    else if (platform && platform_check(json_string_value(platform), &err) < 0) {
        err_wrap(&err, -ENOEXEC, "--platform cannot be built here");
        json_object_set_new(step, "refusal", json_text(err.text));
    }
}

/* A FROM sees only the outer ARGs, so its image is known before anything runs. Returns that. */
static json_t *settle_from(const struct parse *parse, json_t *step)
{
    const char *word = json_text_at(json_object_get(step, "words"), 0);
    json_t *image = expand_outside(parse, step, word);

    if (image && json_string_length(image) == 0)
        lines_fault(&parse->lines, "FROM %.80s is empty; its ARG must come before any FROM", word);
    check_platform(parse, step);
    json_object_del(step, "backtick");
    json_object_set_new(step, "words",
                        json_pack("[o]", dockerfile_quote(json_string_value(image) ?: "", false)));
    return image;
}

/* Marks the stage that `name` means to a step of the stage that begins at `from`, if it is one. */
static void need_source(const struct parse *parse, const char *name, size_t from, bool *is_needed)
{
    ssize_t stage = dockerfile_find_stage(parse->steps, name, from, true);

    if (stage >= 0)
        is_needed[stage] = true;
    else if (is_number(name) ||
             dockerfile_find_stage(parse->steps, name, json_array_size(parse->steps), true) >= 0)
        lines_fault(&parse->lines, "the stage '%.80s' must come before the one that uses it", name);
}

/* Of the steps from `from` to before `end`. */
static void check_needed_steps(struct parse *parse, size_t from, size_t end, bool *is_needed)
{
    for (size_t i = from; i < end; i++) {
        const json_t *step = visit(parse, i), *sources = json_object_get(step, "sources");
        if (json_object_get(step, "refusal"))
            lines_fault(&parse->lines, "%s", json_get_text(step, "refusal", ""));
        for (size_t j = 0; j < json_array_size(sources); j++)
            need_source(parse, json_text_at(sources, j), from, is_needed);
    }
}

/* A stage uses only earlier ones, so one pass from the end finds all that the target needs. */
static void check_stages(struct parse *parse, size_t target)
{
    bool is_needed[2 * DOCKERFILE_MAX_STEPS + 2] = {false};
    size_t end = json_array_size(parse->steps);

    is_needed[target] = true;
    for (size_t i = end; i-- > 0;) {
        json_t *step = visit(parse, i);
        if (!step_is(step, "FROM"))
            continue;
        json_auto_t *image = settle_from(parse, step);
        ssize_t base =
            dockerfile_find_stage(parse->steps, json_string_value(image) ?: "", i, false);
        if (is_needed[i] && base >= 0)
            is_needed[base] = true;
        if (is_needed[i])
            check_needed_steps(parse, i, end, is_needed);
        end = i;
    }
}

static json_t *last_from(const json_t *steps, size_t *ret_index)
{
    size_t index = json_array_size(steps);

    while (index > 0 && !step_is(json_array_get(steps, --index), "FROM"))
        continue;
    *ret_index = index;
    return json_array_get(steps, index);
}

static size_t find_target(struct parse *parse)
{
    const char *name = parse->source->target;
    AUTO_BUFFER struct buffer names = {0};
    size_t last;

    last_from(parse->steps, &last);
    ssize_t found = name ? dockerfile_find_stage(parse->steps, name, last + 1, true) : -1;
    if (!name || found >= 0)
        return name ? (size_t)found : last;
    for (size_t i = 0; i <= last; i++) {
        const char *other = json_get_text(json_array_get(parse->steps, i), "name", NULL);
        if (other)
            buffer_printf(&names, "%s%s", names.len ? ", " : "; the stages are ", other);
    }
    parse->lines.first = 0;
    lines_fault(&parse->lines, "--target: there is no stage '%.80s'%s", name,
                buffer_text(&names) ?: "");
    return last;
}

static void read_stages(struct parse *parse, json_t *parsed)
{
    json_t *outer = json_array(), *value;
    const char *name;
    size_t last;

    name = json_get_text(last_from(parse->steps, &last), "name", "default");
    predefine(parse, parse->source->target ?: name);
    take_outer_arguments(parse);
    size_t target = find_target(parse);
    check_stages(parse, target);
    json_object_foreach (parse->outer, name, value)
        json_array_append_new(outer, json_sprintf("%s=%s", name, json_string_value(value)));
    json_object_set_new(parsed, "outer", outer);
    json_object_set_new(parsed, "target", json_integer((json_int_t)target));
}

void dockerfile_parse(const struct dockerfile_source *source, json_t *parsed)
{
    json_auto_t *outer = json_object();
    json_auto_t *faults = json_array();
    json_auto_t *steps = json_array();
    struct parse parse = {source, .steps = steps, .outer = outer};

    lines_begin(&parse.lines, source->text, faults);
    read_steps(&parse);
    if (!source->is_trigger)
        read_stages(&parse, parsed);
    json_object_set(parsed, "faults", faults);
    json_object_set(parsed, "steps", steps);
}
