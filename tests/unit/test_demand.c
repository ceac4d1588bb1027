#include "base/clock.h"
#include "server/demand.h"
#include "unit.h"

static struct demand parsed(const char *text)
{
    struct demand demand;
    struct error err;

    assert_int_equal(demand_parse(text, &demand, &err), 0);
    return demand;
}

/* Against a full pool, and too quick for a refill. Returns how many found none ready. */
static unsigned burst(struct demand *demand, unsigned requests, uint64_t now_ms)
{
    unsigned ready = demand->size, missed = 0;

    for (unsigned i = 0; i < requests; i++) {
        demand_note_request(demand, ready);
        demand_review(demand, true, now_ms);
        missed += ready == 0;
        ready -= ready > 0;
    }
    return missed;
}

TEST(a_number_is_a_fixed_size)
{
    struct demand demand = parsed("3");

    assert_int_equal(burst(&demand, 10, 1), 7);
    assert_int_equal(demand.size, 3);
    assert_int_equal(demand_review(&demand, false, UINT64_C(9) * DEMAND_PERIOD_MS), NO_DEADLINE);
    assert_int_equal(demand.size, 3);
}

TEST(bad_sizes_are_named)
{
    static const char *const bad[] = {"", "..", "2..", "..4", "2-4", "2...4", "1..2..3", "4..2"};

    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        struct demand demand;
        struct error err;

        assert_int_equal(demand_parse(bad[i], &demand, &err), -EINVAL);
        assert_non_null(strstr(err.text, bad[i]));
    }
    assert_int_equal(parsed("0..256").ceiling, 256);
}

TEST(it_learns_a_burst_up_to_the_ceiling)
{
    struct demand demand = parsed("2..16");

    assert_int_equal(burst(&demand, 10, 1), 8);
    assert_int_equal(burst(&demand, 10, 2), 0);
    assert_int_equal(demand.size, 10);
    burst(&demand, 100, 3);
    assert_int_equal(demand.size, 16);
}

TEST(it_keeps_what_is_used_and_halves_the_rest)
{
    static const unsigned falling[] = {8, 4, 2, 2};
    struct demand demand = parsed("2..16");
    uint64_t now_ms = 1;

    for (int period = 0; period < 5; period++) {
        burst(&demand, 16, now_ms);
        now_ms += DEMAND_PERIOD_MS;
        assert_true(demand_review(&demand, true, now_ms) <= now_ms + DEMAND_PERIOD_MS);
        assert_int_equal(demand.size, 16);
    }
    for (size_t i = 0; i < ARRAY_LEN(falling); i++) {
        now_ms += DEMAND_PERIOD_MS;
        demand_review(&demand, true, now_ms);
        assert_int_equal(demand.size, falling[i]);
    }
}

TEST(a_short_host_gets_back_all_but_the_floor)
{
    struct demand demand = parsed("1..8");

    burst(&demand, 8, 1);
    demand_review(&demand, true, 2);
    assert_int_equal(demand.size, 8);
    demand_review(&demand, false, 3);
    assert_int_equal(demand.size, 1);
}

TEST(more_rehearse_while_runs_outpace_the_refills)
{
    struct demand demand = parsed("8");
    uint64_t now_ms = DEMAND_PERIOD_MS;

    demand_note_run(&demand, true, 3, now_ms++);
    demand_note_run(&demand, true, 3, now_ms++);
    assert_int_equal(demand.rehearsed, 1);
    demand_note_run(&demand, false, 3, now_ms++);
    assert_int_equal(demand.rehearsed, 2);
    for (int run = 0; run < 5; run++)
        demand_note_run(&demand, false, 3, now_ms++);
    assert_int_equal(demand.rehearsed, 3);

    demand_note_run(&demand, true, 3, now_ms += DEMAND_PERIOD_MS / 2);
    assert_int_equal(demand.rehearsed, 3);
    demand_note_run(&demand, true, 3, now_ms + DEMAND_PERIOD_MS);
    assert_int_equal(demand.rehearsed, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_is_a_fixed_size),
        cmocka_unit_test(bad_sizes_are_named),
        cmocka_unit_test(it_learns_a_burst_up_to_the_ceiling),
        cmocka_unit_test(it_keeps_what_is_used_and_halves_the_rest),
        cmocka_unit_test(a_short_host_gets_back_all_but_the_floor),
        cmocka_unit_test(more_rehearse_while_runs_outpace_the_refills),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
