#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"
#include "unit.h"

#include <nettle/base64.h>

static void escapes(const char *input, enum text_layout layout, const char *expected)
{
    AUTO_BUFFER struct buffer out = {0};

    text_escape(&out, input, strlen(input), layout);
    buffer_put(&out, "", 1);
    assert_string_equal((char *)out.data, expected);
}

TEST(ordinary_text_passes)
{
    escapes("caf\xc3\xa9 \xe2\x98\x95 \xf0\x9f\x94\x94", TEXT_ONE_LINE,
            "caf\xc3\xa9 \xe2\x98\x95 \xf0\x9f\x94\x94");
    escapes("a\tb\r\n", TEXT_OUTPUT, "a\tb\r\n");
}

TEST(controls_are_spelled_out)
{
    const char right_to_left_override[] = {(char)0xe2, (char)0x80, (char)0xae, 0};

    escapes("a\tb\r\n", TEXT_ONE_LINE, "a\\x09b\\x0d\\x0a");
    escapes("\x1b[2J\b\x7f", TEXT_OUTPUT, "\\x1b[2J\\x08\\x7f");
    escapes("\xc2\x9b\x9b", TEXT_OUTPUT, "\\xc2\\x9b\\x9b");
    escapes(right_to_left_override, TEXT_OUTPUT, "\\xe2\\x80\\xae");
    escapes("\xe0\x80\x9b", TEXT_OUTPUT, "\\xe0\\x80\\x9b"); /* an overlong escape */
}

static bool converts(const char *input, const char *expected)
{
    AUTO_BUFFER struct buffer out = {0};

    bool valid = text_to_utf8(&out, input, strlen(input));
    buffer_put(&out, "", 1);
    assert_string_equal((char *)out.data, expected);
    return valid;
}

#define LOST "\xef\xbf\xbd"

TEST(broken_utf8_is_replaced)
{
    assert_true(converts("", ""));
    assert_true(converts("\xc3\xa9", "\xc3\xa9"));
    assert_false(converts("\xffx\xc3", LOST "x" LOST));
    assert_false(converts("\xed\xa0\x80", LOST LOST LOST));          /* a surrogate */
    assert_false(converts("\xf4\x90\x80\x80", LOST LOST LOST LOST)); /* past U+10FFFF */
}

TEST(split_characters_are_noticed)
{
    assert_int_equal(text_unfinished("a\xf0\x9f\x94\x94", 5), 0);
    assert_int_equal(text_unfinished("a\xf0\x9f\x94", 4), 3);
    assert_int_equal(text_unfinished("a\xf0", 2), 1);
    assert_int_equal(text_unfinished("\x94\x94", 2), 0);
}

static void decodes(const char *bytes, size_t len, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error err;

    buffer_put(&text, bytes, len);
    int r = text_decode(&text, "the file", &err);
    assert_int_equal(r, expected ? 0 : -EINVAL);
    if (expected) {
        assert_string_equal((char *)text.data, expected);
        assert_int_equal(text.len, strlen(expected));
    } else {
        assert_non_null(strstr(err.text, "save it as UTF-8"));
    }
}

TEST(files_are_read_as_editors_save_them)
{
    decodes("", 0, "");
    decodes("x\xc3\xa9\r\n", 5, "x\xc3\xa9\r\n");
    decodes("\xef\xbb\xbfx\xc3\xa9", 6, "x\xc3\xa9");
    decodes("\xff\xfex\0\xe9\0", 6, "x\xc3\xa9");
    decodes("\xfe\xff\0x\0\xe9", 6, "x\xc3\xa9");
    decodes("\xff\xfe", 2, "");
    decodes("x\0y\0", 4, NULL);              /* UTF-16 with no mark */
    decodes("\xff\xfex\0y", 5, NULL);        /* cut short */
    decodes("\xff\xfe\0\0x\0\0\0", 8, NULL); /* UTF-32 */
}

TEST(a_long_action_leaves_room_for_the_cause)
{
    struct error err;

    err_set(&err, -EIO, "the cause");
    assert_int_equal(err_wrap(&err, -EIO, "open %4000s", "x"), -EIO);
    assert_string_equal(strchr(err.text, ':'), ": the cause");
}

/* Each piece has an allocation of its own, so that the sanitizer sees a read past its end. */
TEST(base64_of_every_length_and_byte_is_nettles)
{
    char expected[BASE64_ENCODE_RAW_LENGTH(800)];

    for (size_t len = 1; len < 800; len++) {
        AUTO_FREE uint8_t *data = malloc(len);
        AUTO_BUFFER struct buffer text = {0};
        for (size_t i = 0; i < len; i++)
            data[i] = (uint8_t)(i * 7 + len);
        base64_put(&text, data, len);
        base64_encode_raw(expected, len, data);
        assert_int_equal(text.len, BASE64_ENCODE_RAW_LENGTH(len));
        assert_memory_equal(text.data, expected, text.len);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_text_passes),
        cmocka_unit_test(controls_are_spelled_out),
        cmocka_unit_test(broken_utf8_is_replaced),
        cmocka_unit_test(split_characters_are_noticed),
        cmocka_unit_test(files_are_read_as_editors_save_them),
        cmocka_unit_test(a_long_action_leaves_room_for_the_cause),
        cmocka_unit_test(base64_of_every_length_and_byte_is_nettles),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
