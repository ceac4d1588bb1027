#include "audit/log_budget.h"
#include "base/clock.h"
#include "unit.h"

#include <sys/mman.h>

#define SANDBOX "0123456789abcdef0123"
#define FLOOD 20000
#define IN_SCENE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

struct scene {
    struct log log;
    struct log_budget budget;
    json_t *entries;
};

static int set_up(void **state)
{
    AUTO_CLOSE int file = memfd_create("log", MFD_CLOEXEC);
    struct scene *scene = calloc(1, sizeof(*scene));
    struct error err;

    *state = scene;
    return scene ? log_open(&scene->log, file, SANDBOX, "", &err) : -1;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;

    log_close(&scene->log);
    log_budget_done(&scene->budget);
    json_decref(scene->entries);
    free(scene);
    return 0;
}

/* Lets the budget write what it wants to, as its owner's timer would, and reads the whole log. */
static void settle(struct scene *scene)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t give_up_ms = clock_ms() + 30000;
    struct chain chain;
    struct error err;

    while (log_budget_advance(&scene->budget, &scene->log) != NO_DEADLINE) {
        assert_true(clock_ms() < give_up_ms);
        usleep(10000);
    }
    scene->entries = json_array();
    assert_int_equal(log_text(&scene->log, &text, &err), 0);
    assert_int_equal(log_verify(&text, UINT64_MAX, scene->entries, &chain, &err), 0);
}

/* Written, folded and omitted. */
static json_int_t count_of(const struct scene *scene, const char *event)
{
    json_int_t count = 0;

    for (size_t i = 0; i < json_array_size(scene->entries); i++) {
        const json_t *entry = json_array_get(scene->entries, i);
        if (str_equal(json_get_text(entry, "event", ""), event))
            count += json_get_int(entry, "count") ?: 1;
        count += json_get_int(json_object_get(entry, "counts"), event);
    }
    return count;
}

static const json_t *find(const struct scene *scene, const char *key, json_t *value)
{
    json_auto_t *owned = value;

    for (size_t i = 0; i < json_array_size(scene->entries); i++) {
        if (json_equal(json_object_get(json_array_get(scene->entries, i), key), owned))
            return json_array_get(scene->entries, i);
    }
    return NULL;
}

static void decide(struct scene *scene, const char *verdict, json_t *target)
{
    log_budget_add(&scene->budget, &scene->log, "network", 0,
                   json_pack("{s:o, s:s}", "target", target, "verdict", verdict), NULL);
    log_budget_advance(&scene->budget, &scene->log);
}

static void run(struct scene *scene, json_t *code, int exit_code)
{
    json_auto_t *mark = json_object();

    log_budget_add(&scene->budget, &scene->log, "command", 0, json_pack("{s:o}", "code", code),
                   mark);
    log_budget_add_result(&scene->budget, &scene->log, mark,
                          json_pack("{s:i}", "exit_code", exit_code));
    log_budget_advance(&scene->budget, &scene->log);
}

static void like_denials_are_folded(void **state)
{
    struct scene *scene = *state;

    for (int i = 0; i < FLOOD; i++)
        decide(scene, "deny", json_string("same.test:443"));
    settle(scene);
    assert_int_equal(count_of(scene, "network"), FLOOD);
    assert_null(find(scene, "event", json_string("omitted")));
    assert_true(scene->log.chain.size < 64 * KIB);
}

static void flood_of_names_hides_neither_another_kind_nor_what_follows(void **state)
{
    struct scene *scene = *state;

    for (int i = 0; i < FLOOD; i++) {
        decide(scene, "deny", json_sprintf("%d.test:443", i));
        if (i == FLOOD / 2)
            decide(scene, "allow", json_string("amid.test:443"));
    }
    decide(scene, "deny", json_string("after.test:443"));
    settle(scene);
    assert_int_equal(count_of(scene, "network"), FLOOD + 2);
    assert_non_null(find(scene, "target", json_string("amid.test:443")));
    assert_non_null(find(scene, "target", json_string("after.test:443")));
    assert_true(scene->log.chain.size < LOG_OWN_MAX_BYTES / 16);
}

static void command_after_a_flood_keeps_its_result(void **state)
{
    struct scene *scene = *state;
    const int count = 2000;

    for (int i = 0; i < count; i++)
        run(scene, json_sprintf("%20000d", i), 0);
    run(scene, json_string("after"), 7);
    settle(scene);
    assert_non_null(find(scene, "event", json_string("omitted")));
    assert_int_equal(count_of(scene, "command"), count + 1);
    assert_int_equal(count_of(scene, "result"), count + 1);
    const json_t *command = find(scene, "code", json_string("after"));
    const json_t *result = find(scene, "exit_code", json_integer(7));
    assert_non_null(command);
    assert_int_equal(json_get_int(result, "command"), json_get_int(command, "seq"));
    assert_true(scene->log.chain.size < LOG_OWN_MAX_BYTES * 6 / 10);
}

static void what_a_full_disk_refused_is_written_or_counted_later(void **state)
{
    struct scene *scene = *state;
    AUTO_CLOSE int kept = scene->log.fd;

    scene->log.fd = -1;
    for (int i = 0; i < 100; i++)
        run(scene, json_sprintf("%d", i), 0);
    scene->log.fd = take_fd(&kept);
    settle(scene);
    assert_int_equal(count_of(scene, "command"), 100);
    assert_int_equal(count_of(scene, "result"), 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCENE(like_denials_are_folded),
        IN_SCENE(flood_of_names_hides_neither_another_kind_nor_what_follows),
        IN_SCENE(command_after_a_flood_keeps_its_result),
        IN_SCENE(what_a_full_disk_refused_is_written_or_counted_later),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
