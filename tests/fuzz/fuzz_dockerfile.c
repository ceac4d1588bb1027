/* A Dockerfile's lines and words. A quoted text must expand to itself. */
#include "build/dockerfile.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *variables = json_pack("{s:s, s:s}", "A", "value", "B", "");
    json_auto_t *steps = json_array();
    AUTO_FREE char *text = strndup((const char *)data, size);
    AUTO_BUFFER struct buffer file = {0};
    AUTO_BUFFER struct buffer expanded = {0};
    struct error err;

    buffer_printf(&file, "FROM a\n%s", text);
    dockerfile_parse(buffer_text(&file), steps, &err);
    dockerfile_expand(text, variables, &expanded, &err);

    json_auto_t *quoted = dockerfile_quote(text, false);
    expanded.len = 0;
    if (quoted && dockerfile_expand(json_string_value(quoted), variables, &expanded, &err) == 0 &&
        !str_equal((char *)expanded.data, text))
        abort();
    return 0;
}
