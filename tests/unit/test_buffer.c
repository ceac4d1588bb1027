#include "unit.h"
#include "wire/protocol.h"

static bool decodes(const uint8_t *data, size_t len)
{
    struct cursor cur = cursor_over(data, len);
    AUTO(run_request_done) struct run_request request = run_request_take(&cur);

    if (!cursor_finished(&cur))
        return false;
    assert_string_equal(request.argv[1], "");
    assert_null(request.argv[2]);
    assert_string_equal(request.env[0], "A=1");
    return true;
}

TEST(a_message_decodes_only_when_whole)
{
    AUTO_BUFFER struct buffer message = {0};
    struct run_request request = {
        .argv = (const char *[]){"echo", "", NULL},
        .env = (const char *[]){"A=1", NULL},
    };

    run_request_put(&message, &request);
    assert_true(decodes(message.data, message.len));
    for (size_t len = 0; len < message.len; len++)
        assert_false(decodes(message.data, len));
    buffer_put(&message, "", 1);
    assert_false(decodes(message.data, message.len));
}

static bool string_is_valid(uint32_t size, const char bytes[3])
{
    AUTO_BUFFER struct buffer message = {0};

    buffer_put_u32(&message, size);
    buffer_put(&message, bytes, 3);
    struct cursor cur = cursor_over(message.data, message.len);
    cursor_str(&cur);
    return !cur.failed;
}

TEST(a_string_has_one_nul_and_ends_there)
{
    assert_true(string_is_valid(3, "ab"));
    assert_false(string_is_valid(3, "abc"));
    assert_false(string_is_valid(3, "\0b"));
    assert_false(string_is_valid(0, "ab"));
    assert_false(string_is_valid(UINT32_MAX, "ab"));
}

TEST(a_list_cannot_claim_more_than_the_message_holds)
{
    struct cursor cur = cursor_over("\xff\xff\xff\xff", 4);

    assert_null(cursor_list(&cur));
    assert_true(cur.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_decodes_only_when_whole),
        cmocka_unit_test(a_string_has_one_nul_and_ends_there),
        cmocka_unit_test(a_list_cannot_claim_more_than_the_message_holds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
