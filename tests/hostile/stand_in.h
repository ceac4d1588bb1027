/* For a test build of a program, taken over where it begins to parse. The linker's --wrap puts a
 * function of the test's in the place of the real one, and $CLOCHE_PROBE_AT names the one at which
 * the probe runs. It reports on standard error, and the program then goes on. */
#pragma once

#include "base/util.h"
#include "probe.h"

#define WRAP(name) extern typeof(name) __real_##name, __wrap_##name

static inline void probe_at(const char *place, int own_fd)
{
    static bool has_run;

    if (has_run || !str_equal(getenv("CLOCHE_PROBE_AT") ?: "", place))
        return;
    has_run = true;
    probe_run(STDERR_FILENO, own_fd);
}
