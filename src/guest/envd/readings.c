#include "guest/envd/readings.h"

#include "base/clock.h"
#include "guest/disk.h"
#include "guest/proc.h"

#include <sched.h>

#define ROUNDS 50
#define SLEEP_US 50000
#define SAMPLE_MS 100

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

int readings_clocks(struct call *call, struct error *err)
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

static struct proc add_up(void)
{
    AUTO_BUFFER struct buffer list = {0};
    struct proc total = {0};

    for (size_t i = 0, count = proc_list(&list); i < count; i++) {
        total.ticks += ((struct proc *)list.data)[i].ticks;
        total.resident_bytes += ((struct proc *)list.data)[i].resident_bytes;
    }
    return total;
}

int readings_usage(struct call *call, struct error *err)
{
    uint64_t began_ms = clock_ms();
    struct proc before = add_up();
    uint64_t used_bytes = 0;

    usleep(SAMPLE_MS * 1000);
    struct proc after = add_up();
    if (disk_used(call->guest, &used_bytes) < 0)
        return err_sys(err, "measure the disk");
    uint64_t busy_ms =
        (MAX(after.ticks, before.ticks) - before.ticks) * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
    call->response =
        json_pack("{s:f, s:I, s:I}", "cpus", (double)busy_ms / (double)(clock_ms() - began_ms),
                  "memory", (json_int_t)after.resident_bytes, "files", (json_int_t)used_bytes);
    return 0;
}
