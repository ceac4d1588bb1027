#include "guest/agent/thrashing.h"

#include "base/clock.h"
#include "base/memory_use.h"
#include "guest/cgroups.h"
#include "guest/memory.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define FAULTS_PER_CHECK 50
#define DEMAND_MS 10000

/* With less cache than this, the workload has no room for its own code. With more, one that waits
 * for the disk is merely reading or writing a lot. */
static uint64_t little_cache(const struct guest *guest)
{
    return MIN(guest->limits.memory_bytes / 16, 8 * MIB);
}

/* To find more than the cache has, in one call that reads no code, the kernel must kill. Lowering
 * the limit would do that too, but then it kills one process after another for as long as the
 * first one's shared memory has not come back. */
static void demand_memory(const struct guest *guest)
{
    size_t bytes = 2 * little_cache(guest);

    void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (block != MAP_FAILED)
        munmap(block, bytes);
}

void thrashing_on_pressure(const struct guest *guest)
{
    if (memory_use_read(guest->memory_fd).cache_bytes >= little_cache(guest))
        return;
    uint64_t kills_before = memory_kills(guest), deadline = clock_ms() + DEMAND_MS;

    /* The agent itself is outside the workload's limit. */
    pid_t pid = fork();
    if (pid == 0) {
        if (cgroups_count_memory(guest) == 0)
            demand_memory(guest);
        _exit(EXIT_SUCCESS);
    }
    while (pid > 0 && waitpid(pid, NULL, WNOHANG) == 0) {
        if (memory_kills(guest) > kills_before || clock_ms() >= deadline)
            kill(pid, SIGKILL);
        usleep(1000);
    }
}

void thrashing_check(struct guest *guest)
{
    if (guest->kernel != KERNEL_HOST)
        return;
    struct memory_use use = memory_use_read(guest->memory_fd);
    bool is_thrashing = use.cache_bytes < little_cache(guest) &&
                        use.major_faults >= guest->major_faults + FAULTS_PER_CHECK;

    guest->major_faults = use.major_faults;
    if (is_thrashing)
        demand_memory(guest);
}
