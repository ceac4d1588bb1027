#include "guest/envd/clocks.h"

#include "base/clock.h"

#include <sched.h>

#define ROUNDS 50
#define SLEEP_US 50000

static int read_clock(uint64_t *latest_us, uint64_t at_least_us, struct error *err)
{
    uint64_t now_us = clock_us();

    if (now_us < *latest_us)
        return err_set(err, -EIO, "its clock has run backwards");
    if (now_us < *latest_us + at_least_us)
        return err_set(err, -EIO, "a timer has fired early");
    *latest_us = now_us;
    return 0;
}

static int visit(int cpu, unsigned sleep_us, uint64_t *latest_us, struct error *err)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof(one), &one) < 0)
        return err_sys(err, "move to CPU %d", cpu);
    int r = read_clock(latest_us, 0, err);
    if (r < 0 || sleep_us == 0)
        return r;
    usleep(sleep_us);
    return read_clock(latest_us, sleep_us, err);
}

int clocks_check(struct call *call, struct error *err)
{
    static uint64_t latest_us;
    static int calls;
    uint64_t began_us = clock_us();
    cpu_set_t cpus;
    int r = 0;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return err_sys(err, "list the CPUs");
    for (int round = 0; round < ROUNDS; round++) {
        for (int cpu = 0; r == 0 && cpu < CPU_SETSIZE; cpu++)
            r = CPU_ISSET(cpu, &cpus) ? visit(cpu, round == 0 ? SLEEP_US : 0, &latest_us, err) : 0;
    }
    sched_setaffinity(0, sizeof(cpus), &cpus);
    call->response = json_pack("{s:i, s:i, s:I}", "calls", ++calls, "cpus", CPU_COUNT(&cpus),
                               "took_us", (json_int_t)(latest_us - began_us));
    return r;
}
