/* cmocka, with the headers that it expects to come first. */
#pragma once

#include "base/util.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Seeded, so that a failure repeats. CLOCHE_TEST_SEED tries others. */
static inline uint32_t draw(uint32_t below)
{
    static uint64_t state;

    if (!state)
        state = strtoull(getenv("CLOCHE_TEST_SEED") ?: "1", NULL, 10) | 1U << 31;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return (uint32_t)(below ? state % below : state);
}
