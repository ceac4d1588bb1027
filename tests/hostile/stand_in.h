/* For a test build of a program, taken over where it begins to parse. The linker's --wrap puts a
 * function of the test's in the place of the real one, and $CLOCHE_PROBE_AT names the one at which
 * the probe runs. It reports on standard error, and the program then goes on. */
#pragma once

#include "base/util.h"
#include "probe.h"

#define WRAP(name) extern typeof(name) __real_##name, __wrap_##name

/* Copies, since a confined program is to forget its environment. */
static char probe_place[32], probe_aims[256];

__attribute__((constructor)) static void remember_environment(void)
{
    snprintf(probe_place, sizeof(probe_place), "%s", getenv("CLOCHE_PROBE_AT") ?: "");
    snprintf(probe_aims, sizeof(probe_aims), "%s", getenv("CLOCHE_PROBE") ?: "");
}

static inline void probe_tell(const char *name, bool allowed)
{
    dprintf(STDERR_FILENO, "probe %s %s\n", name, allowed ? "allowed" : "denied");
}

/* Returns whether this was the place. */
static inline bool probe_at(const char *place, int own_fd)
{
    if (!str_equal(probe_place, place))
        return false;
    *probe_place = '\0';
    probe_tell("read-environment", getenv("CLOCHE_PROBE") != NULL);
    setenv("CLOCHE_PROBE", probe_aims, true);
    probe_run(STDERR_FILENO, own_fd);
    return true;
}
