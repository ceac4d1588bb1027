/* The host's copy of a session's changes, against records that no honest agent would send. */
#include "changes_scene.h"
#include "unit.h"

static int set_up(void **state)
{
    (void)state;
    return scene_open() ? 0 : -1;
}

static int tear_down(void **state)
{
    (void)state;
    return scene_close() ? 0 : -1;
}

/* `text` is a file's contents or a link's target. */
static void put(enum tree_kind kind, const char *path, const char *text)
{
    const struct tree_record record = {kind, 0644, strlen(text), 0, path, text, 0};

    assert_int_equal(tree_write(scene.stream, &record, &scene.err), 0);
    fputs(kind == TREE_FILE ? text : "", scene.stream);
}

static enum tree_kind kind_at(const char *path)
{
    const struct change *change = results_store_find(&scene.store, path);

    return change ? change->kind : TREE_END;
}

TEST(only_what_differs_is_kept)
{
    put(TREE_FILE, "p/in", "old");
    put(TREE_FILE, "p/a", "aa");
    put(TREE_FILE, "p/b", "bbb");
    put(TREE_REMOVED, "p/never", "");
    assert_int_equal(scene_update(), 1);
    assert_int_equal(scene.store.count, 2);
    put(TREE_AS_BEFORE, "-", "");
    assert_int_equal(scene_update(), 0);
    assert_int_equal(scene_stored_bytes(), 5);

    put(TREE_KEPT, "p/a", "aa");
    put(TREE_KEPT, "p/unknown", "");
    put(TREE_REMOVED, "p/in", "");
    assert_int_equal(scene_update(), 1);
    assert_int_equal(scene.store.count, 2);
    assert_int_equal(kind_at("p/in"), TREE_REMOVED);
    assert_int_equal(scene_stored_bytes(), 2);
}

static void assert_refused(void)
{
    assert_int_equal(scene_update(), -EPROTO);
    assert_int_equal(scene.store.count, 1);
    assert_int_equal(kind_at("p/a"), TREE_FILE);
    assert_int_equal(scene_stored_bytes(), 2);
}

TEST(a_refused_answer_changes_nothing)
{
    char large[SCENE_MAX_BYTES + 2] = {0};

    put(TREE_FILE, "p/a", "aa");
    assert_int_equal(scene_update(), 1);
    put(TREE_FILE, "p/twice", "1");
    put(TREE_FILE, "p/twice", "2");
    assert_refused();
    put(TREE_FILE, "p/../../x", "1");
    assert_refused();
    put(TREE_DIR, "p/d", "");
    assert_refused();
    put(TREE_AS_BEFORE, "-", "");
    put(TREE_FILE, "p/b", "1");
    assert_refused();
    put(TREE_FILE, "p/large", memset(large, 'x', sizeof(large) - 1));
    assert_refused();
    for (int i = 0; i <= SCENE_MAX_FILES + 1; i++)
        put(TREE_FILE, (char[]){(char)('a' + i), '\0'}, "1");
    assert_refused();
}

TEST(the_host_holds_back_by_itself)
{
    put(TREE_FILE, "p/.git/config", "x");
    put(TREE_LINK, "p/AGENTS.md", "in");
    put(TREE_LINK, "p/out", "..");
    put(TREE_LINK, "p/fine", "in");
    assert_int_equal(scene_update(), 1);
    assert_int_equal(kind_at("p/.git/config"), TREE_HELD_BACK);
    assert_int_equal(kind_at("p/AGENTS.md"), TREE_NOT_REGULAR);
    assert_int_equal(kind_at("p/out"), TREE_NOT_REGULAR);
    assert_int_equal(kind_at("p/fine"), TREE_LINK);
    assert_int_equal(scene_stored_bytes(), 0);
}

TEST(a_link_stays_within_the_project)
{
    static const char *const taken[] = {"x", ".", "..", "../x/y", "./../x", "..x", ".//../x/"};
    static const char *const refused[] = {"",     "/x",      "../..",     ".//.././..",
                                          "x/..", "../.git", "../x/../y", "x/.SSH/key"};

    for (size_t i = 0; i < ARRAY_LEN(taken); i++)
        assert_true(patch_takes_link(&scene.patch, "p/d/link", taken[i]));
    for (size_t i = 0; i < ARRAY_LEN(refused); i++)
        assert_false(patch_takes_link(&scene.patch, "p/d/link", refused[i]));
    assert_false(patch_takes_link(&scene.patch, "pp/link", "x"));
}

#define IN_SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCENE(only_what_differs_is_kept),
        IN_SCENE(a_refused_answer_changes_nothing),
        IN_SCENE(the_host_holds_back_by_itself),
        IN_SCENE(a_link_stays_within_the_project),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
