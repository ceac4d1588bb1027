/* The guest's part in the memory limit: which process dies, and what the workload is told.
 *
 * On Linux the kernel picks the process. gVisor has no such killer, so there the keeper watches the
 * sandbox's memory, and asks the agent. Both take the largest of the processes that are marked as
 * the workload's, before any of our own.
 */
#pragma once

#include "guest/guest.h"

#define MEMINFO "/proc/meminfo"
#define MEMINFO_REFRESH_MS 1000

/* After cgroups_boot(). Sets `kills_fd`. */
int memory_boot(struct guest *guest, struct error *err);

/* Marks `pid`, or the caller if it is 0; its children inherit that. Returns -1 and sets errno. It
 * allocates nothing, so a vfork child may call it. */
int memory_mark_as_workload(pid_t pid);

/* Handles MSG_SHED, and returns how many processes have died. */
uint32_t memory_shed(const struct guest *guest, uint64_t excess_bytes, bool insists);

/* How many have been killed for memory so far. */
uint64_t memory_kills(const struct guest *guest);
/* Fails, and names the fix, if any has. */
int memory_check_room(const struct guest *guest, struct error *err);

/* On Linux, has MEMINFO show the sandbox's limit and use in place of the machine's. */
void memory_show(const struct guest *guest);

struct memory_notice {
    char text[128];
};

/* What to tell the user of a command or a cell that has died of it. */
struct memory_notice memory_notice(const struct guest *guest);
