#include "base/units.h"
#include "unit.h"

typedef int (*parse_fn)(const char *text, uint64_t *ret, struct error *err);

static void accepts(parse_fn parse, const char *text, uint64_t expected)
{
    struct error err;
    uint64_t value = 0;

    assert_int_equal(parse(text, &value, &err), 0);
    assert_int_equal(value, expected);
}

static void refuses(parse_fn parse, const char *text)
{
    struct error err;
    uint64_t value = 7;

    assert_int_equal(parse(text, &value, &err), -EINVAL);
    assert_int_equal(value, 7);
    assert_non_null(strstr(err.text, text));
}

TEST(sizes)
{
    static const char *const bad[] = {
        "",
        "M",
        ".",
        "-1M",
        "1.2.3M",
        "1,5G",
        "1e9",
        "0x10",
        "nan",
        "1MM",
        "1G ",
        "9999999T",
        "99999999999999999999",
    };

    accepts(parse_size, "4096", 4096);
    accepts(parse_size, "512M", 512 * MIB);
    accepts(parse_size, "512mb", 512 * MIB);
    accepts(parse_size, "512 Mi", 512 * MIB);
    accepts(parse_size, "1.5GiB", 3 * GIB / 2);
    accepts(parse_size, ".5k", 512);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        refuses(parse_size, bad[i]);
}

TEST(durations)
{
    accepts(parse_duration, "90", 90000);
    accepts(parse_duration, "0.25s", 250);
    accepts(parse_duration, "500ms", 500);
    accepts(parse_duration, "2m", 120000);
    accepts(parse_duration, "1.5h", 5400000);
    refuses(parse_duration, "1m30s");
    refuses(parse_duration, "-5");
}

TEST(numbers)
{
    accepts(parse_milli, "0.5", 500);
    accepts(parse_count, "64", 64);
    refuses(parse_milli, "500m");
    refuses(parse_count, "6.0");
}

TEST(formatting)
{
    assert_string_equal(format_size(0).text, "0 bytes");
    assert_string_equal(format_size(3 * GIB / 2).text, "1.5 GiB");
    assert_string_equal(format_duration(60000).text, "60 s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes),
        cmocka_unit_test(durations),
        cmocka_unit_test(numbers),
        cmocka_unit_test(formatting),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
