/* Batches of files, as an honest peer writes them and as a hostile one might. */
#include "base/io.h"
#include "unit.h"
#include "wire/batch.h"

#include <sys/mman.h>

static struct error err;

static int describe(void *text, const struct tree_record *record, struct cursor contents,
                    struct error *unused)
{
    (void)unused;
    buffer_printf(text, "%s=", record->path);
    buffer_put(text, contents.data, contents.len);
    buffer_printf(text, " ");
    return 0;
}

static int visit(const struct buffer *batch, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = batch_visit(batch, describe, &text, &err);
    if (expected)
        assert_string_equal(buffer_text(&text), expected);
    return r;
}

static void put(struct buffer *batch, enum tree_kind kind, const char *path, uint64_t length)
{
    tree_put(batch, &(struct tree_record){kind, .length = length, .path = path, .target = ""});
}

TEST(only_a_small_file_that_is_as_long_as_it_says_goes_in)
{
    AUTO_BUFFER struct buffer batch = {0};
    AUTO_CLOSE int file = memfd_create("file", MFD_CLOEXEC);
    AUTO_CLOSE int unsized = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, "/");

    assert_true(batch_put_file(&batch, "empty", file));
    assert_false(batch_put_file(&batch, "unsized", unsized));
    assert_false(batch_put_file(&batch, "folder", folder));
    assert_int_equal(write_all(file, "text", 4), 0);
    assert_true(batch_put_file(&batch, "a/b", file));
    assert_int_equal(ftruncate(file, BATCH_FILE_MAX_BYTES + 1), 0);
    assert_false(batch_put_file(&batch, "large", file));
    assert_int_equal(visit(&batch, "empty= a/b=text "), 0);
}

TEST(a_record_that_is_cut_is_never_visited)
{
    AUTO_BUFFER struct buffer batch = {0};

    put(&batch, TREE_FILE, "a", 2);
    buffer_printf(&batch, "12");
    assert_int_equal(visit(&batch, "a=12 "), 0);
    while (--batch.len > 0)
        assert_int_equal(visit(&batch, ""), -EINVAL);
}

TEST(paths_lengths_and_counts_are_bounded)
{
    static const struct tree_record refused[] = {
        {TREE_FILE, .path = "../a"},
        {TREE_DIR, .path = "/a"},
        {TREE_END, .path = "../a"},
        {TREE_FILE, .length = INT64_MAX, .path = "a"},
        {TREE_FILE, .length = UINT64_MAX, .path = "a"},
    };
    AUTO_BUFFER struct buffer batch = {0};

    for (size_t i = 0; i < ARRAY_LEN(refused); i++, batch.len = 0) {
        put(&batch, refused[i].kind, refused[i].path, refused[i].length);
        assert_int_equal(visit(&batch, ""), -EINVAL);
    }
    for (size_t i = 0; i < BATCH_MAX_RECORDS; i++)
        put(&batch, TREE_DIR, "a", 0);
    assert_int_equal(visit(&batch, NULL), 0);
    put(&batch, TREE_DIR, "a", 0);
    assert_int_equal(visit(&batch, NULL), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_small_file_that_is_as_long_as_it_says_goes_in),
        cmocka_unit_test(a_record_that_is_cut_is_never_visited),
        cmocka_unit_test(paths_lengths_and_counts_are_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
