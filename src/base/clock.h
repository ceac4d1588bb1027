/* Monotonic time, and deadlines in the form that poll() wants. */
#pragma once

#include "base/util.h"

#include <limits.h>
#include <time.h>

#define NO_DEADLINE UINT64_MAX

static inline uint64_t clock_read_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t clock_us(void)
{
    return clock_read_us(CLOCK_MONOTONIC);
}

static inline uint64_t clock_ms(void)
{
    return clock_us() / 1000;
}

static inline int poll_timeout(uint64_t deadline_ms)
{
    uint64_t now = clock_ms();

    if (deadline_ms == NO_DEADLINE)
        return -1;
    return deadline_ms <= now ? 0 : (int)MIN(deadline_ms - now, (uint64_t)INT_MAX);
}
