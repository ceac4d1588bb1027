/* Short texts: quantities, modes, references, URLs, encodings, and what a terminal is shown. */
#include "base/encoding.h"
#include "base/io.h"
#include "base/mode.h"
#include "base/text.h"
#include "base/units.h"
#include "build/reference.h"
#include "egress/sigv4.h"
#include "egress/upstream.h"
#include "fuzz.h"
#include "net/endpoint.h"

static void require_same(const struct buffer *buf, const uint8_t *data, size_t size)
{
    fuzz_require(buf->len == size && (size == 0 || memcmp(buf->data, data, size) == 0));
}

static void check_encodings(const uint8_t *data, size_t size)
{
    AUTO_BUFFER struct buffer there = {0};
    AUTO_BUFFER struct buffer back = {0};

    base64_take(&back, (const char *)data, size);
    percent_take(&back, (const char *)data, size, true);
    back.len = 0;
    percent_put(&there, data, size, "/");
    percent_take(&back, (char *)there.data, there.len, true);
    require_same(&back, data, size);

    there.len = back.len = 0;
    text_escape(&there, data, size, TEXT_ONE_LINE);
    for (size_t i = 0; i < there.len; i++)
        fuzz_require(there.data[i] >= ' ' && there.data[i] != 0x7f);
    fuzz_require(text_to_utf8(&back, there.data, there.len) && text_unfinished(data, size) <= 3);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    struct upstreams upstreams;
    struct reference reference;
    struct sigv4_scope scope;
    struct endpoint endpoint;
    struct target target;
    struct error err;
    mode_t mode = S_IFREG | 0640;
    uint64_t number;

    check_encodings(data, size);
    if (parse_size(text, &number, &err) == 0)
        format_size(number);
    if (parse_duration(text, &number, &err) == 0)
        format_duration(number);
    parse_milli(text, &number, &err);
    parse_count(text, &number, &err);
    if (mode_change(text, &mode))
        fuzz_require((mode & ~(mode_t)ALLPERMS) == S_IFREG);
    if (reference_parse(text, &reference, &err) == 0)
        fuzz_require(*reference.path || (*reference.name && *reference.name != '-'));
    endpoint_parse(text, &endpoint, &err);
    sigv4_parse(text, &scope);
    free(http_query(text, "a"));

    upstreams_parse(&upstreams, &(struct upstream_settings){text, text, ""}, &err);
    fuzz_require(target_parse("a.b:80", 6, &target) &&
                 upstreams_parse(&upstreams, &(struct upstream_settings){"p:1", "", text}, &err) ==
                     0);
    upstreams_choose(&upstreams, &target);

    if (*text == '/') {
        path_simplify(text);
        fuzz_require(*text == '/' && !strstr(text, "/../") && !strstr(text, "//"));
    }
    return 0;
}
