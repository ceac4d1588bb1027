#include "client/command_entries.h"
#include "client/masking.h"
#include "unit.h"

#define PLACEHOLDER "cloche-placeholder-0123456789abcdef0123456789abcdef"

static struct masking_report masks_as(const char *const *variables, const char *text, size_t limit,
                                      const char *expected)
{
    json_auto_t *masks = json_object();
    AUTO_BUFFER struct buffer out = {0};

    masking_add_list(masks, variables);
    struct masking_report report = masking_apply(&out, masks, text, strlen(text), limit);
    assert_string_equal(buffer_text(&out), expected);
    return report;
}

#define VARIABLES(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST(values_and_placeholders_are_replaced)
{
    struct masking_report report =
        masks_as(VARIABLES("KEY=sk-12345678\n"), "xsk-12345678y " PLACEHOLDER "z", 100,
                 "x[$KEY]y [placeholder]z");
    assert_true(report.is_masked && !report.is_cut);
    report = masks_as(VARIABLES("KEY=sk-12345678"), "echo sk-1", 100, "echo sk-1");
    assert_false(report.is_masked || report.is_cut);
}

TEST(short_values_are_replaced_only_as_words)
{
    masks_as(VARIABLES("PIN=4711", "N=1", "ON=yes"), "14711 4711 pin=4711; seq 1; yes", 100,
             "14711 [$PIN] pin=[$PIN]; seq 1; yes");
}

TEST(nothing_is_left_of_values_that_overlap)
{
    const char *const *variables = VARIABLES("A=abcdefgh", "B=efghijkl", "C=abcdefgh-more");

    masks_as(variables, "<abcdefghijkl>", 100, "<[$A][$B]>");
    masks_as(variables, "<abcdefgh-more>", 100, "<[$C]>");
}

TEST(a_value_that_straddles_the_cut_is_replaced)
{
    assert_true(masks_as(VARIABLES("A=abcdefgh"), "12 abcdefgh 34", 5, "12 [$A]").is_cut);
    assert_true(masks_as(VARIABLES("A=abcdefgh"), "12 abcdefgh 34", 3, "12 ").is_cut);
}

TEST(a_masked_entry_has_no_digest)
{
    json_auto_t *masks = json_pack("{s:s}", "abcdefgh", "A");
    json_auto_t *argv = json_pack("[s, s, s]", "echo", "", "-abcdefgh");
    json_auto_t *fields = json_pack("{s:s}", "sha256", "x");
    json_auto_t *expected = json_pack("{s:[s, s, s]}", "argv", "echo", "", "-[$A]");

    command_entry_set_argv(fields, argv, masks);
    assert_true(json_equal(fields, expected));
}

TEST(a_cells_end_is_found_however_its_answer_is_split)
{
    static const char answer[] =
        "{\"type\":\"stdout\",\"text\":\"{\\\"type\\\":\\\"end_of_execution\\\"}\"}\n"
        "{\"type\":\"error\",\"name\":\"Caf\\u00e9Error\",\"value\":\"7\"}\n"
        "{\"type\":\"end_of_execution\"}\n";
    json_auto_t *expected =
        json_pack("{s:i, s:s, s:s}", "exit_code", 1, "ended_by", "error", "error",
                  "Caf\xc3\xa9"
                  "Error");

    for (size_t split = 0; split < strlen(answer); split++) {
        struct cell_watch watch = {0};
        cell_watch_take(&watch, cursor_over(answer, split));
        assert_false(watch.has_ended);
        cell_watch_take(&watch, cursor_over(answer + split, strlen(answer) - split));
        assert_true(watch.has_ended);
        json_auto_t *result = cell_watch_result(&watch, NULL);
        assert_true(json_equal(result, expected));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_placeholders_are_replaced),
        cmocka_unit_test(short_values_are_replaced_only_as_words),
        cmocka_unit_test(nothing_is_left_of_values_that_overlap),
        cmocka_unit_test(a_value_that_straddles_the_cut_is_replaced),
        cmocka_unit_test(a_masked_entry_has_no_digest),
        cmocka_unit_test(a_cells_end_is_found_however_its_answer_is_split),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
