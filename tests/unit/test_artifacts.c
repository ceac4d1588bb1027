/* The host's side of artifacts, against streams that no honest agent would send. */
#include "base/io.h"
#include "base/walk.h"
#include "run/artifacts.h"
#include "unit.h"
#include "wire/tree.h"

/* The output folder lies inside another, so that an escape by one level would be seen. */
static struct {
    char path[32];
    int top_fd;
    int out_fd;
    FILE *stream;
    struct artifacts artifacts;
} scene;

static struct error err;

static int set_up(void **state)
{
    (void)state;
    snprintf(scene.path, sizeof(scene.path), "/tmp/cloche-test-XXXXXX");
    scene.top_fd = mkdtemp(scene.path) ? open_dir_at(AT_FDCWD, scene.path) : -1;
    scene.out_fd = mkdirat(scene.top_fd, "out", 0700) == 0 ? open_dir_at(scene.top_fd, "out") : -1;
    scene.stream = tmpfile();
    return scene.out_fd < 0 || !scene.stream ? -1 : 0;
}

static int tear_down(void **state)
{
    (void)state;
    artifacts_done(&scene.artifacts);
    close_stream(&scene.stream);
    close_fd(&scene.out_fd);
    close_fd(&scene.top_fd);
    return remove_tree(AT_FDCWD, scene.path, &err);
}

static void put(enum tree_kind kind, const char *path, uint64_t length, const char *contents)
{
    struct tree_record record = {kind, 07777, length, 0, path, "/", 0};

    assert_int_equal(tree_write(scene.stream, &record, &err), 0);
    fputs(contents, scene.stream);
}

/* Receives what has been put, and leaves the stream empty for more. */
static int receive(uint64_t max_files, uint64_t max_bytes)
{
    assert_int_equal(tree_write_end(scene.stream, &err), 0);
    rewind(scene.stream);
    artifacts_done(&scene.artifacts);
    int r = artifacts_receive(&scene.artifacts, scene.stream, scene.out_fd,
                              &(struct artifact_limits){max_files, max_bytes, .labels = 0}, &err);
    close_stream(&scene.stream);
    scene.stream = tmpfile();
    return r;
}

static int add_name(void *names, const struct walk_entry *entry, struct error *unused)
{
    (void)unused;
    buffer_put(names, entry->path, strlen(entry->path));
    buffer_put(names, " ", 1);
    return 0;
}

static void assert_tree(const char *expected)
{
    AUTO_BUFFER struct buffer names = {0};

    assert_int_equal(walk_tree(scene.top_fd, "", add_name, &names, &err), 0);
    buffer_put(&names, "", 1);
    assert_string_equal((char *)names.data, expected);
}

TEST(an_honest_file_arrives)
{
    put(TREE_FILE, "a/..b", 3, "abc");
    assert_int_equal(receive(1, 3), 0);
    assert_tree("out out/a out/a/..b ");
    assert_string_equal(scene.artifacts.items[0].sha256.text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(paths_cannot_leave_the_folder)
{
    char absolute[64], too_long[NAME_MAX + 2] = {0};
    snprintf(absolute, sizeof(absolute), "%s/x", scene.path);
    memset(too_long, 'x', NAME_MAX + 1);
    const char *const paths[] = {"../x", "a/../../x", absolute, "",      ".",
                                 "./x",  "a//x",      "a/",     too_long};

    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        put(TREE_FILE, paths[i], 0, "");
        assert_int_equal(receive(9, 9), -EPROTO);
    }
    assert_tree("out ");
}

TEST(only_files_are_created)
{
    static const enum tree_kind kinds[] = {TREE_LINK, TREE_DIR, TREE_TOO_MANY + 1};

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        put(kinds[i], "x", 0, "");
        assert_int_equal(receive(9, 9), -EPROTO);
    }
    assert_tree("out ");
}

TEST(the_host_holds_back_by_itself)
{
    put(TREE_FILE, "repo/.GIT/hooks/pre-commit", 2, "sh");
    put(TREE_FILE, ".gitignore", 0, "");
    assert_int_equal(receive(9, 9), 0);
    assert_string_equal(scene.artifacts.items[0].withheld->reason, "held_back");
    assert_tree("out out/.gitignore ");
}

TEST(the_host_counts_by_itself)
{
    put(TREE_FILE, "a", 2, "aa");
    put(TREE_FILE, "b", 2, "bb");
    assert_int_equal(receive(9, 3), -EPROTO);

    put(TREE_NOT_REGULAR, "c", 0, "");
    put(TREE_FILE, "d", 0, "");
    assert_int_equal(receive(1, 9), -EPROTO);

    put(TREE_FILE, "e/f/g/h", 0, "");
    assert_int_equal(receive(2, 9), 0);
    assert_string_equal(scene.artifacts.items[0].withheld->reason, "too_many");
    assert_tree("out out/a out/e out/e/f ");
}

TEST(a_file_that_is_cut_short_does_not_appear)
{
    put(TREE_FILE, "whole", 1, "x");
    put(TREE_FILE, "cut", 1000, "x");
    assert_int_equal(receive(9, 9999), -EPIPE);
    assert_int_equal(scene.artifacts.count, 1);
    assert_tree("out out/whole ");
}

#define IN_SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCENE(an_honest_file_arrives),    IN_SCENE(paths_cannot_leave_the_folder),
        IN_SCENE(only_files_are_created),    IN_SCENE(the_host_holds_back_by_itself),
        IN_SCENE(the_host_counts_by_itself), IN_SCENE(a_file_that_is_cut_short_does_not_appear),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
