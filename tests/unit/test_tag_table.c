#include "template/tag_table.h"
#include "unit.h"

static struct error err;

static struct template_build build_number(int number)
{
    struct template_build build = {.image = digest_of(&number, sizeof(number))};

    build.id = build_id_of(&build.image);
    build.created_ms = number;
    return build;
}

static int add(struct tag_table *table, int number, const char *tags)
{
    const struct template_build build = build_number(number);
    const struct tag_edit edit = {TAG_EDIT_ADD, .tags = tags, .owner = "team", .build = &build};

    return tag_table_edit(table, "app", &edit, &err);
}

static bool has(const struct tag_table *table, int number)
{
    return tag_table_find(table, build_number(number).id.text) != NULL;
}

TEST(only_untagged_builds_make_way)
{
    AUTO_TAG_TABLE(table);

    assert_int_equal(add(&table, 0, "kept"), 0);
    for (int number = 1; number <= UNTAGGED_PER_TEMPLATE + 2; number++)
        assert_int_equal(add(&table, number, DEFAULT_TAG), 0);
    assert_true(has(&table, 0));
    assert_false(has(&table, 1));
    assert_true(has(&table, 2));
    assert_int_equal(table.build_count, UNTAGGED_PER_TEMPLATE + 2);
    assert_int_equal(table.times_built, UNTAGGED_PER_TEMPLATE + 3);
}

TEST(a_build_takes_its_tag_after_the_clock_has_been_put_back)
{
    AUTO_TAG_TABLE(table);

    assert_int_equal(add(&table, 5, "v1"), 0);
    assert_int_equal(add(&table, 4, "v1"), 0);
    assert_int_equal(tag_table_find(&table, "v1")->created_ms, 5);
    table.tags[0].assigned_ms = INT64_MAX;
    assert_int_equal(add(&table, 3, "v1"), 0);
    assert_int_equal(tag_table_find(&table, "v1")->created_ms, 3);
}

TEST(the_fullest_table_fits_its_file_and_is_read_back)
{
    char tag[TAG_MAX + 1];
    AUTO_TAG_TABLE(table);
    AUTO_TAG_TABLE(again);

    for (int number = 0; number < UNTAGGED_PER_TEMPLATE; number++)
        assert_int_equal(add(&table, -number - 1, ""), 0);
    for (int number = 0; number < TAGS_PER_TEMPLATE; number++) {
        snprintf(tag, sizeof(tag), "%0*d", TAG_MAX, number);
        assert_int_equal(add(&table, number, tag), 0);
    }
    json_auto_t *document = tag_table_write(&table);
    assert_true(json_dumpb(document, NULL, 0, JSON_INDENT(2)) < MIB * 3 / 4);
    assert_int_equal(tag_table_read(document, &again, &err), 0);
    json_auto_t *rewritten = tag_table_write(&again);
    assert_true(json_equal(document, rewritten));
    assert_int_equal(add(&again, TAGS_PER_TEMPLATE, "one-more"), -E2BIG);
}

TEST(what_would_become_a_path_or_a_name_is_checked)
{
    static const char *const damages[][3] = {
        {"builds", "image", "../../etc"}, {"builds", "id", "v1"},
        {"tags", "name", "a/b"},          {"tags", "name", ""},
        {"tags", "build", "short"},       {"tags", "name", "00000000-0000-4000-8000-000000000000"},
    };
    AUTO_TAG_TABLE(table);
    AUTO_TAG_TABLE(again);

    assert_int_equal(add(&table, 0, "v1"), 0);
    for (size_t i = 0; i < ARRAY_LEN(damages); i++) {
        json_auto_t *document = tag_table_write(&table);
        assert_int_equal(tag_table_read(document, &again, &err), 0);
        json_t *entry = json_array_get(json_object_get(document, damages[i][0]), 0);
        json_object_set_new(entry, damages[i][1], json_string(damages[i][2]));
        assert_int_equal(tag_table_read(document, &again, &err), -EBADMSG);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_untagged_builds_make_way),
        cmocka_unit_test(a_build_takes_its_tag_after_the_clock_has_been_put_back),
        cmocka_unit_test(the_fullest_table_fits_its_file_and_is_read_back),
        cmocka_unit_test(what_would_become_a_path_or_a_name_is_checked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
