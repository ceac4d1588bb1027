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

static inline int64_t clock_date_ms(void)
{
    return (int64_t)(clock_read_us(CLOCK_REALTIME) / 1000);
}

struct date_text {
    char text[64];
};

/* RFC 3339, in UTC. */
static inline struct date_text clock_format(int64_t date_ms)
{
    time_t seconds = MIN(MAX(date_ms, 0) / 1000, INT64_C(253402300799)); /* the end of 9999 */
    struct date_text out;
    struct tm parts;

    size_t len = strftime(out.text, 32, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    snprintf(out.text + len, 32, ".%03dZ", (int)(MAX(date_ms, 0) % 1000));
    return out;
}

/* The same, with any offset. Returns whether it is such a date. */
static inline bool clock_parse(const char *text, int64_t *ret_date_ms)
{
    struct tm parts = {0};
    char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;

    if (!rest || fraction >= 1 || !(rest = strptime(rest, "%z", &parts)) || *rest)
        return false;
    long offset = parts.tm_gmtoff;
    *ret_date_ms = (timegm(&parts) - offset) * 1000 + (int64_t)(fraction * 1000 + 1e-6);
    return true;
}

static inline int poll_timeout(uint64_t deadline_ms)
{
    uint64_t now = clock_ms();

    if (deadline_ms == NO_DEADLINE)
        return -1;
    return deadline_ms <= now ? 0 : (int)MIN(deadline_ms - now, (uint64_t)INT_MAX);
}
