/* A run's body. The sieve must read it as Jansson would read the whole. The first byte says how far
 * short of a piece's end the filler stops, which takes the place of the first "@". */
#include "api/body.h"
#include "base/io.h"
#include "base/json.h"
#include "fuzz.h"
#include "state/storage.h"

#include <sys/mman.h>

#define PIECE_BYTES (64 * KIB)

struct this_host this_host; /* which only a spool that is far longer than these would use */

static void check_same(const json_t *whole, const json_t *sifted, const char *key,
                       const struct spool *spool)
{
    const json_t *string = json_object_get(whole, key);
    const struct extent extent = long_body_extent(json_object_get(sifted, key));

    if (!json_is_string(string))
        return;
    AUTO_FREE char *bytes = malloc(extent.size + 1);
    fuzz_require(bytes && extent.size == json_string_length(string));
    fuzz_require(extent.size == 0 ||
                 read_exactly_at(spool->fd, bytes, extent.size, extent.offset) == 0);
    fuzz_require(memcmp(bytes, json_string_value(string), extent.size) == 0);
}

static int sift(const struct buffer *text, struct long_body *body)
{
    AUTO(http_link_done) struct http_link link;
    int fd = memfd_create("request", 0);
    struct error err;

    fuzz_require(dprintf(fd, "POST / HTTP/1.1\r\nContent-Length: %zu\r\n\r\n", text->len) > 0);
    fuzz_require(write_all(fd, text->data, text->len) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    fuzz_require(http_link_init(&link, fd, HTTP_REQUESTS) && http_link_read_head(&link) == 0);
    return long_body_read(body, &link, MIB, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    size_t filler = PIECE_BYTES - fuzz_byte(&input) % 32;
    AUTO_BUFFER struct buffer text = {0};
    AUTO_LONG_BODY(body);

    while (fuzz_has_more(&input)) {
        uint8_t byte = fuzz_byte(&input);
        if (byte != '@' || filler == 0)
            buffer_put(&text, &byte, 1);
        for (; byte == '@' && filler > 0; filler--)
            buffer_put(&text, "A", 1);
    }
    const char *chars = buffer_text(&text);
    fuzz_require(chars);
    int r = sift(&text, &body);
    if (*chars != '{' || !json_is_shallow(chars) || strlen(chars) < text.len)
        return 0;

    json_auto_t *whole = json_loads(chars, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    bool may_refuse = !whole || strstr(chars, "\\u00") || strstr(chars, "_base64");
    fuzz_require(r == 0 ? whole != NULL : may_refuse);
    if (r < 0)
        return 0;
    check_same(whole, body.object, "stdin", &body.input);
    const json_t *files = json_object_get(whole, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        check_same(json_array_get(files, i),
                   json_array_get(json_object_get(body.object, "files"), i), "content",
                   &body.files);
    return 0;
}
