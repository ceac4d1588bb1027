#include "tiers/qmp.h"
#include "unit.h"

#include <sys/socket.h>

#define EVENT "{\"event\": \"STOP\"}\n"
#define REFUSED "{\"error\": {\"desc\": \"Migration is not finalized yet\"}, \"id\": 2}\n"
#define ACCEPTED "{\"return\": {}, \"id\": 2}\n"

/* How often a QEMU that says this, and then hangs up, is told to continue. */
static int times_asked(const char *answers)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    char heard[1024] = "";
    int count = 0;

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(write(ends[1], answers, strlen(answers)), strlen(answers));
    shutdown(ends[1], SHUT_WR);
    qmp_continue(ends[0]);
    assert_true(read(ends[1], heard, sizeof(heard) - 1) > 0);
    for (const char *at = heard; (at = strstr(at, "'cont'")); at++)
        count++;
    return count;
}

TEST(a_saved_guest_is_continued_until_qemu_agrees)
{
    assert_int_equal(times_asked(EVENT ACCEPTED), 1);
    assert_int_equal(times_asked(REFUSED EVENT REFUSED ACCEPTED), 3);
    assert_int_equal(times_asked(REFUSED), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_saved_guest_is_continued_until_qemu_agrees),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
