#include "egress/tls_cache.h"
#include "unit.h"

#define GOOD_UNTIL 1000

static struct tls_cache cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void put(uint16_t port)
{
    tls_cache_put_ticket(&cache, &(struct target){{.name = "a.test"}, port},
                         (struct tls_ticket){SSL_SESSION_new(), GOOD_UNTIL});
}

static bool take(uint16_t port, time_t now)
{
    struct tls_ticket ticket =
        tls_cache_take_ticket(&cache, &(struct target){{.name = "a.test"}, port}, now);
    bool found = ticket.session != NULL;

    SSL_SESSION_free(ticket.session);
    assert_int_equal(ticket.good_until, found ? GOOD_UNTIL : 0);
    return found;
}

TEST(a_ticket_is_given_once_and_only_in_time)
{
    put(443);
    assert_true(take(443, GOOD_UNTIL - 1));
    assert_false(take(443, GOOD_UNTIL - 1));
    put(443);
    assert_false(take(443, GOOD_UNTIL));
}

TEST(a_new_target_does_not_inherit_the_ticket_whose_place_it_takes)
{
    for (uint16_t port = 1; port <= TLS_CACHE_TARGETS; port++)
        put(port);
    assert_false(take(TLS_CACHE_TARGETS + 1, 0));
    assert_true(take(2, 0));
    assert_false(take(1, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ticket_is_given_once_and_only_in_time),
        cmocka_unit_test(a_new_target_does_not_inherit_the_ticket_whose_place_it_takes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
