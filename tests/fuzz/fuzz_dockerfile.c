/* A Dockerfile's lines and words. A quoted text must expand to itself. */
#include "build/dockerfile.h"
#include "fuzz.h"

static void read_and_expand(const char *text, const json_t *variables, bool is_trigger)
{
    json_auto_t *parsed = json_object();
    const json_t *step;
    struct error err;
    size_t index;

    dockerfile_parse(&(struct dockerfile_source){text, variables, NULL, is_trigger}, parsed);
    json_array_foreach (json_object_get(parsed, "steps"), index, step) {
        json_auto_t *expanded = json_object();
        dockerfile_expand_step(step, variables, expanded, &err);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *variables = json_pack("{s:s, s:s}", "A", "a/b.c/\xc3\xa9*", "B", "");
    const struct word_rules rules = {variables, '\\', false};
    AUTO_FREE char *text = strndup((const char *)data, size);
    AUTO_BUFFER struct buffer expanded = {0};
    struct error err;

    read_and_expand(text, variables, false);
    read_and_expand(text, variables, true);
    dockerfile_expand(text, &rules, &expanded, &err);

    json_auto_t *quoted = dockerfile_quote(text, false);
    expanded.len = 0;
    if (quoted && dockerfile_expand(json_string_value(quoted), &rules, &expanded, &err) == 0 &&
        !str_equal((char *)expanded.data, text))
        abort();
    return 0;
}
