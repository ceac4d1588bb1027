/* Git's ignore files and its index. tests/e2e/test_mcp_results.py compares both with git itself. */
#include "base/gitignore.h"
#include "base/io.h"
#include "run/git_index.h"
#include "unit.h"

static char top[32];
static int top_fd;

static int set_up(void **state)
{
    (void)state;
    snprintf(top, sizeof(top), "/tmp/cloche-test-XXXXXX");
    top_fd = mkdtemp(top) ? open_dir_at(AT_FDCWD, top) : -1;
    return mkdirat(top_fd, ".git", 0700) < 0 ? -1 : mkdirat(top_fd, "sub", 0700);
}

static int tear_down(void **state)
{
    struct error err;

    (void)state;
    close_fd(&top_fd);
    return remove_tree(AT_FDCWD, top, &err);
}

static void save(const char *path, const void *data, size_t len)
{
    AUTO_CLOSE int fd = openat(top_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    assert_int_equal(write_all(fd, data, len), 0);
}

static size_t ignored(const char *rules, const char *path)
{
    AUTO(gitignore_done) struct gitignore ignore = {.root_fd = top_fd, .top = ""};

    save(".gitignore", rules, strlen(rules));
    return gitignore_prefix(&ignore, path, false);
}

TEST(the_outermost_ignored_part_is_given)
{
    assert_int_equal(ignored("env/\n", "a/env/b/env/c"), strlen("a/env"));
    assert_int_equal(ignored("env/\n", "a/env"), 0);
    assert_int_equal(ignored("env\n!env/keep\n", "env/keep"), strlen("env"));
    assert_int_equal(ignored("env/*\n!env/keep\n", "env/keep"), 0);
    assert_int_equal(ignored("\xef\xbb\xbf*.o\r\nb\r\n", "a.o"), strlen("a.o"));
    assert_int_equal(ignored("*\n", ".git/config"), 0);
}

TEST(a_folder_has_rules_of_its_own)
{
    save("sub/.gitignore", "!*.o\n", 5);
    assert_int_equal(ignored("*.o\n", "sub/a.o"), 0);
    assert_int_equal(ignored("*.o\n", "subway/a.o"), strlen("subway/a.o"));
    save("sub/.gitignore", "# Made by venv\n*\n", 17);
    assert_int_equal(ignored("", "sub/lib/a"), strlen("sub"));
    assert_int_equal(gitignore_governed_by("sub/.git/info/exclude"), strlen("sub"));
    assert_int_equal(gitignore_governed_by("sub.gitignore"), -1);
}

/* A matcher that tried every way to divide the path would not end. */
TEST(many_stars_take_no_time)
{
    AUTO_BUFFER struct buffer rule = {0};
    AUTO_BUFFER struct buffer path = {0};

    for (int i = 0; i < 30; i++) {
        buffer_printf(&rule, "**/*a*a*a*a/");
        buffer_printf(&path, "aaaaaaaaaaaaaaaa/aaaaaaaaaaaaaaaa/");
    }
    buffer_printf(&rule, "b");
    buffer_printf(&path, "c");
    assert_int_equal(ignored(buffer_text(&rule), buffer_text(&path)), 0);
    path.data[path.len - 1] = 'b';
    assert_int_equal(ignored(buffer_text(&rule), buffer_text(&path)), path.len);
}

/* It tracks a.b, a/b and a/c. */
static void make_index(struct buffer *index, uint8_t version, size_t hash_bytes)
{
    static const char *const names[] = {"a.b", "a/b", "a/c"};
    static const uint8_t zeros[80], shared[] = {0, 1, 2};

    buffer_put(index, (uint8_t[]){'D', 'I', 'R', 'C', 0, 0, 0, version, 0, 0, 0, 3}, 12);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const size_t start = index->len, kept = version == 4 ? shared[i] : 0;
        const uint8_t dropped = i > 0 ? 3 - shared[i] : 0;
        buffer_put(index, zeros, 40 + hash_bytes);
        buffer_put(index, (uint8_t[]){0, 3, dropped}, version == 4 ? 3 : 2);
        buffer_put(index, names[i] + kept, 4 - kept);
        buffer_put(index, zeros, version == 4 ? 0 : (start - index->len) % 8);
    }
    buffer_put(index, "TREE\0\0\0\1x", 9);
    buffer_put(index, zeros, hash_bytes);
}

static bool tracks(const char *name)
{
    AUTO(git_index_done) struct git_index index = {0};
    char path[PATH_MAX];

    path_format(path, "%s/%s", top, name);
    return git_index_tracks(&index, path);
}

TEST(each_form_of_index_is_read)
{
    assert_false(tracks("a"));
    for (unsigned form = 0; form < 6; form++) {
        AUTO_BUFFER struct buffer index = {0};
        make_index(&index, (uint8_t)(2 + form % 3), form < 3 ? 20 : 32);
        save(".git/index", index.data, index.len);
        assert_true(tracks("a") && tracks("a.b") && tracks("a/c"));
        assert_false(tracks("a.") || tracks("a/d") || tracks("b"));
    }
}

TEST(an_index_that_is_cut_short_loses_no_file)
{
    AUTO_BUFFER struct buffer index = {0};

    make_index(&index, 4, 20);
    for (size_t len = 0; len < index.len; len++) {
        save(".git/index", index.data, len);
        assert_true(tracks("a/c"));
    }
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_outermost_ignored_part_is_given),
        IN_FOLDER(a_folder_has_rules_of_its_own),
        IN_FOLDER(many_stars_take_no_time),
        IN_FOLDER(each_form_of_index_is_read),
        IN_FOLDER(an_index_that_is_cut_short_loses_no_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
