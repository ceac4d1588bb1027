/* Requests, in pieces of any size. What the proxy writes out must read as exactly what it read. */
#include "egress/foreign.h"
#include "egress/sigv4.h"
#include "fuzz.h"
#include "http/reader.h"

static const char sample[] = "POST /a?b=c HTTP/1.1\r\nHost: a\r\nAuthorization: Basic YTpi\r\n"
                             "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nT: 1\r\n\r\n"
                             "PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"
                             "GET / HTTP/1.0\r\n\r\n";

static void examine(struct http_head *head)
{
    struct sigv4_scope scope = {.service = "s3", .headers = "host;t"};

    foreign_credential(head, &(struct placeholder){"b"}, 1);
    sigv4_sign(head, &scope, &(struct sigv4_keys){"id", "key", ""}, "", 0);
}

/* Appends the whole messages to `out`. */
static void rewrite(const uint8_t *data, size_t len, size_t piece, struct buffer *out)
{
    AUTO(http_reader_done) struct http_reader reader;
    AUTO_BUFFER struct buffer body = {0};

    fuzz_require(http_reader_init(&reader, HTTP_REQUESTS));
    for (size_t at = 0; at < len;) {
        struct cursor input = cursor_over(data + at, MIN(piece, len - at));
        enum http_event event = http_read(&reader, &input);
        at += input.pos;
        if (event == HTTP_MALFORMED)
            return;
        if (event == HTTP_GOT_BODY)
            buffer_put(&body, reader.body.data, reader.body.len);
        if (event != HTTP_GOT_END)
            continue;
        http_put_head(out, &reader.head);
        http_put_body(out, &reader.head, body.data, body.len);
        http_put_end(out, &reader.head);
        fuzz_require(reader.head.chunked || body.len == reader.head.length);
        body.len = 0;
        examine(&reader.head);
        if (!reader.head.keep_alive)
            return;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};
    uint8_t damaged[sizeof(sample) - 1];
    size_t piece = 1 + fuzz_byte(&input);

    memcpy(damaged, sample, sizeof(damaged));
    while (fuzz_has_more(&input))
        fuzz_patch(&input, damaged, sizeof(damaged));
    rewrite(damaged, sizeof(damaged), piece, &once);
    rewrite(once.data, once.len, SIZE_MAX, &twice);
    fuzz_require(twice.len == once.len &&
                 (twice.len == 0 || memcmp(once.data, twice.data, twice.len) == 0));
    return 0;
}
