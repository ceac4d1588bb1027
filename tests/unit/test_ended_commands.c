#include "base/clock.h"
#include "guest/envd/ended_commands.h"
#include "unit.h"

static void add(struct ended_commands *ended, pid_t pid, const char *tag, const char *output,
                uint64_t now_ms)
{
    json_auto_t *name = tag ? json_string(tag) : NULL;

    ended_commands_add(ended, pid, name, json_pack("[i, s]", pid, output), now_ms);
}

/* Takes `selector`. Returns the pid of the command that it finds, or 0. */
static json_int_t find(const struct ended_commands *ended, json_t *selector, uint64_t now_ms)
{
    json_auto_t *events = ended_commands_find(ended, selector, now_ms);

    json_decref(selector);
    return json_integer_value(json_array_get(events, 0));
}

static bool has(const struct ended_commands *ended, pid_t pid, uint64_t now_ms)
{
    return find(ended, json_pack("{s:i}", "pid", pid), now_ms) == pid;
}

static void assert_ends_empty(struct ended_commands *ended)
{
    assert_int_equal(ended_commands_expire(ended, NO_DEADLINE), NO_DEADLINE);
    assert_int_equal(ended->count, 0);
    assert_int_equal(ended->bytes, 0);
}

TEST(each_is_kept_for_30_seconds)
{
    struct ended_commands ended = {0};

    add(&ended, 7, NULL, "", 1000);
    add(&ended, 8, NULL, "", 5000);
    assert_int_equal(ended_commands_expire(&ended, 30999), 31000);
    assert_true(has(&ended, 7, 30999));
    assert_false(has(&ended, 7, 31000));
    assert_int_equal(ended_commands_expire(&ended, 31000), 35000);
    assert_true(has(&ended, 8, 31000));
    assert_ends_empty(&ended);
    add(&ended, 9, NULL, "", 40000);
    assert_true(has(&ended, 9, 40000));
    assert_ends_empty(&ended);
}

TEST(a_tag_names_the_latest_that_had_it)
{
    struct ended_commands ended = {0};

    add(&ended, 7, "job", "", 0);
    add(&ended, 8, "job", "", 0);
    add(&ended, 9, NULL, "", 0);
    assert_int_equal(find(&ended, json_pack("{s:s}", "tag", "job"), 0), 8);
    assert_int_equal(find(&ended, json_pack("{s:s}", "tag", "other"), 0), 0);
    assert_true(has(&ended, 7, 0));
    assert_ends_empty(&ended);
}

TEST(the_oldest_make_room)
{
    static char output[ENDED_MAX_BYTES / 8];
    struct ended_commands ended = {0};

    for (pid_t pid = 1; pid <= ENDED_MAX + 1; pid++)
        add(&ended, pid, NULL, "", 0);
    assert_false(has(&ended, 1, 0));
    assert_true(has(&ended, 2, 0));
    assert_ends_empty(&ended);

    memset(output, 'x', sizeof(output) - 1);
    for (pid_t pid = 1; pid <= 8; pid++)
        add(&ended, pid, NULL, output, 0);
    assert_false(has(&ended, 1, 0));
    assert_true(has(&ended, 2, 0));
    assert_ends_empty(&ended);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_is_kept_for_30_seconds),
        cmocka_unit_test(a_tag_names_the_latest_that_had_it),
        cmocka_unit_test(the_oldest_make_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
