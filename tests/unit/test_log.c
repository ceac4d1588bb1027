#include "audit/log.h"
#include "unit.h"

#include <sys/mman.h>

#define GRANT "{\"event\":\"task\"}"

/* A monitor's client writes a long line while a keeper has the lock, and hopes that the keeper's
 * line will cover its start. */
static void line_written_against_the_lock_cannot_become_a_grant(void **state)
{
    AUTO_CLOSE int file = memfd_create("log", MFD_CLOEXEC);
    AUTO_BUFFER struct buffer line = {0};
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    AUTO_LOG(keeper);
    AUTO_LOG(monitor);

    (void)state;
    assert_int_equal(log_open(&keeper, file, "task", "", &err), 0);
    assert_int_equal(log_open(&monitor, file, "task", "", &err), 0);
    assert_int_equal(log_add(&keeper, "network", 0, json_object(), &err), 0);
    assert_int_equal(log_lock(&keeper, &err), 0);

    uint64_t end = keeper.chain.size;
    buffer_printf(&line, "{\"event\":\"read\",%1000s" GRANT "\n", "");
    assert_int_equal(log_append_foreign(&monitor, end, (char *)line.data, line.len, &err), 0);
    assert_int_equal(log_add(&keeper, "network", 0, json_object(), &err), 0);
    log_unlock(&keeper);

    assert_int_equal(log_text(&monitor, &text, &err), 0);
    assert_int_equal(text.len, keeper.chain.size + line.len);
    assert_memory_equal(text.data + end, line.data, line.len);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(line_written_against_the_lock_cannot_become_a_grant),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
