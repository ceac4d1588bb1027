/* http-parser accepts some malformed requests that have been used to smuggle one request inside
 * another. Each must be refused, or be written out again in a form that has only one reading. */
#include "http/reader.h"
#include "unit.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

/* `expected` is what the proxy would send on, or NULL for a refusal. */
static void passes_as(const char *sent, const char *expected)
{
    AUTO(http_reader_done) struct http_reader reader;
    AUTO_BUFFER struct buffer out = {0};
    struct cursor input = cursor_over(sent, strlen(sent));
    enum http_event event;

    assert_true(http_reader_init(&reader, HTTP_REQUESTS));
    while ((event = http_read(&reader, &input)) != HTTP_MORE && event != HTTP_MALFORMED) {
        if (event == HTTP_GOT_HEAD)
            http_put_head(&out, &reader.head);
        else if (event == HTTP_GOT_BODY)
            http_put_body(&out, &reader.head, reader.body.data, reader.body.len);
        else
            http_put_end(&out, &reader.head);
    }
    assert_string_equal(event == HTTP_MALFORMED ? "refused" : buffer_text(&out),
                        expected ?: "refused");
}

TEST(a_well_formed_request_is_unchanged)
{
    passes_as(CHUNKED "1\r\na\r\n0\r\n\r\n", CHUNKED "1\r\na\r\n0\r\n\r\n");
}

TEST(no_bare_carriage_return_is_passed_on)
{
    passes_as(POST "X:\rxTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
              POST "X: \r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n");
    passes_as(POST "\rX" POST "\r\n", POST "\r\n" POST "\r\n");
}

TEST(a_folded_line_does_not_become_a_header)
{
    passes_as(POST " Content-Length: 1\r\n\r\n",
              "POST / HTTP/1.1\r\nHost: a Content-Length: 1\r\n\r\n");
}

TEST(chunks_are_framed_afresh)
{
    passes_as(CHUNKED "1\r\naXX0\r\n\r\n", CHUNKED "1\r\na\r\n0\r\n\r\n");
    passes_as(CHUNKED "1;x\ny\r\na\r\n0\r\n\r\n", CHUNKED "1\r\na\r\n0\r\n\r\n");
}

TEST(two_lengths_are_refused)
{
    passes_as(POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_well_formed_request_is_unchanged),
        cmocka_unit_test(no_bare_carriage_return_is_passed_on),
        cmocka_unit_test(a_folded_line_does_not_become_a_header),
        cmocka_unit_test(chunks_are_framed_afresh),
        cmocka_unit_test(two_lengths_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
