#include "keeper/cpu_pin.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"

#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>

#define TIMER_SIGNAL SIGURG /* which ends no process */
#define WORK_NS 10000000    /* by its kernel. A command that needs less is over too soon to gain. */
#define REVIEW_MS 100       /* /proc/stat counts in hundredths of a second */
#define IDLE_PERCENT 2
#define RIVALS_PERCENT 30 /* about what pinning saves */
#define LONGEST_REST_MS 3200
#define MOST_PASSES 4

/* Unlike the cgroup's count, these are exact on every host. */
static uint64_t guest_us(const struct cgroup *cgroup)
{
    AUTO_BUFFER struct buffer list = {0};
    size_t count = cgroup_list(cgroup, CGROUP_PROCESSES, &list);
    uint64_t sum_ns = 0;

    for (size_t i = 0; i < count; i++) {
        struct timespec spent;
        clockid_t clock;
        if (clock_getcpuclockid(((pid_t *)list.data)[i], &clock) == 0 &&
            clock_gettime(clock, &spent) == 0)
            sum_ns += (uint64_t)spent.tv_sec * 1000000000 + (uint64_t)spent.tv_nsec;
    }
    return sum_ns / 1000;
}

static uint64_t idle_us(int cpu)
{
    enum {
        IDLE = 4,
        IOWAIT = 5
    }; /* among the numbers after a CPU's name */
    AUTO_FCLOSE FILE *file = fopen("/proc/stat", "re");
    char name[16], line[256];
    uint64_t ticks = 0;

    snprintf(name, sizeof(name), "cpu%d ", cpu);
    while (file && fgets(line, sizeof(line), file) && str_starts(line, "cpu")) {
        char *rest = line + strlen(name);
        for (int field = 1; str_starts(line, name) && field <= IOWAIT; field++) {
            uint64_t number = strtoull(rest, &rest, 10);
            ticks += field >= IDLE ? number : 0;
        }
    }
    return ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

static struct cpu_pin_reading take_reading(const struct cpu_pin *pin)
{
    return (struct cpu_pin_reading){clock_us(), guest_us(pin->cgroup), idle_us(pin->cpu)};
}

/* Returns whether any thread had other CPUs. */
static bool move_listed(const struct cgroup *cgroup, const cpu_set_t *cpus)
{
    AUTO_BUFFER struct buffer list = {0};
    size_t count = cgroup_list(cgroup, CGROUP_THREADS, &list);
    bool has_moved = false;

    for (size_t i = 0; i < count; i++) {
        pid_t thread = ((pid_t *)list.data)[i];
        cpu_set_t present;
        if (sched_getaffinity(thread, sizeof(present), &present) == 0 && !CPU_EQUAL(&present, cpus))
            has_moved |= sched_setaffinity(thread, sizeof(*cpus), cpus) == 0;
    }
    return has_moved;
}

/* A thread that is made during a pass may inherit the old CPUs. */
static void move_all(const struct cgroup *cgroup, const cpu_set_t *cpus)
{
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        if (!move_listed(cgroup, cpus))
            return;
    }
}

static void wait_for_work(struct cpu_pin *pin)
{
    timer_settime(pin->timer, 0, &(struct itimerspec){.it_value.tv_nsec = WORK_NS}, NULL);
    pin->state = PIN_WAITING;
    pin->next_ms = NO_DEADLINE;
}

/* Where Linux has just woken the keeper, since it prefers a CPU that is idle. */
static void pin_here(struct cpu_pin *pin)
{
    cpu_set_t one;

    pin->cpu = MAX(sched_getcpu(), 0);
    pin->last = take_reading(pin);
    CPU_ZERO(&one);
    CPU_SET(pin->cpu, &one);
    move_all(pin->cgroup, &one);
    pin->state = PIN_PINNED;
    pin->next_ms = clock_ms() + REVIEW_MS;
}

static void unpin(const struct cpu_pin *pin)
{
    cpu_set_t all;

    if (sched_getaffinity(0, sizeof(all), &all) == 0)
        move_all(pin->cgroup, &all);
}

static void review(struct cpu_pin *pin)
{
    const struct cpu_pin_reading before = pin->last, now = take_reading(pin);
    int64_t span_us = (int64_t)(now.at_us - before.at_us);
    int64_t own_us = (int64_t)(now.guest_us - before.guest_us); /* less, if a process has ended */
    int64_t rivals_us = span_us - own_us - (int64_t)(now.idle_us - before.idle_us);

    pin->last = now;
    if (100 * own_us < IDLE_PERCENT * span_us) {
        cpu_pin_release(pin);
    } else if (100 * rivals_us > RIVALS_PERCENT * span_us) {
        /* The first time, another CPU may well be free. */
        unpin(pin);
        pin->state = PIN_RESTING;
        pin->next_ms = clock_ms() + pin->rest_ms;
        pin->rest_ms = MIN(MAX(2 * pin->rest_ms, REVIEW_MS), LONGEST_REST_MS);
    } else {
        pin->next_ms = clock_ms() + REVIEW_MS;
        pin->rest_ms = 0;
    }
}

static int find_clock(const struct cgroup *cgroup, const char *name, clockid_t *ret_clock)
{
    AUTO_BUFFER struct buffer list = {0};
    size_t count = cgroup_list(cgroup, CGROUP_PROCESSES, &list);

    for (size_t i = 0; i < count; i++) {
        pid_t pid = ((pid_t *)list.data)[i];
        char path[PATH_MAX], arguments[64] = {0};
        path_format(path, "/proc/%d/cmdline", pid);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (read(fd, arguments, sizeof(arguments) - 1) > 0 && str_equal(arguments, name))
            return clock_getcpuclockid(pid, ret_clock) == 0 ? 0 : -1;
    }
    return -1;
}

void cpu_pin_start(struct cpu_pin *pin, const struct cgroup *cgroup, const char *kernel_name)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = TIMER_SIGNAL};
    struct error ignored;
    clockid_t clock;
    cpu_set_t all;

    if (sched_getaffinity(0, sizeof(all), &all) < 0 || CPU_COUNT(&all) == 1 ||
        find_clock(cgroup, kernel_name, &clock) < 0)
        return;
    AUTO_CLOSE int fd = process_watch_signals((const int[]){TIMER_SIGNAL, 0}, &ignored);
    if (fd < 0 || timer_create(clock, &event, &pin->timer) < 0)
        return;
    pin->cgroup = cgroup;
    pin->signal_fd = take_fd(&fd);
    wait_for_work(pin);
}

void cpu_pin_stop(struct cpu_pin *pin)
{
    if (pin->state == PIN_UNUSED)
        return;
    cpu_pin_release(pin);
    timer_delete(pin->timer);
    close(pin->signal_fd);
    *pin = (struct cpu_pin){0};
}

uint64_t cpu_pin_advance(struct cpu_pin *pin)
{
    struct signalfd_siginfo signal;

    if (pin->state == PIN_WAITING && read(pin->signal_fd, &signal, sizeof(signal)) > 0)
        pin_here(pin);
    if (pin->state == PIN_PINNED && clock_ms() >= pin->next_ms)
        review(pin);
    if (pin->state == PIN_RESTING && clock_ms() >= pin->next_ms)
        wait_for_work(pin);
    return pin->state == PIN_UNUSED ? NO_DEADLINE : pin->next_ms;
}

int cpu_pin_fd(const struct cpu_pin *pin)
{
    return pin->state == PIN_WAITING ? pin->signal_fd : -1;
}

void cpu_pin_release(struct cpu_pin *pin)
{
    if (pin->state != PIN_PINNED)
        return;
    unpin(pin);
    wait_for_work(pin);
}
