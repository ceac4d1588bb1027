/* The limits that the host's cgroup cannot apply, because it does not see the guest's processes:
 * their number in any kernel of our own, and their memory in a virtual machine. */
#pragma once

#include "guest/guest.h"

/* Creates the cgroups, where no task can reach them. */
int cgroups_boot(struct guest *guest, const struct guest_limits *likely, struct error *err);
int cgroups_limit(const struct guest *guest, struct error *err);

/* These two return -1 and set errno. They allocate nothing, so a vfork child may call them. */

/* Counts `pid`, or the caller if it is 0, among the task's processes. */
int cgroups_count_process(const struct guest *guest, pid_t pid);
/* Counts the caller's memory, and the files that it writes, as the task's. Running out kills all
 * that has called this, and spares the agent. */
int cgroups_count_memory(const struct guest *guest);

/* Just short of its limit, a task can evict and reread its own code for ever, and the kernel takes
 * that for progress. This ends such a task as out of memory. Call it when `pressure_fd` says so. */
void cgroups_on_pressure(struct guest *guest);

uint64_t cgroups_process_count(const struct guest *guest);
uint64_t cgroups_oom_kills(const struct guest *guest);
/* Fails, and names the fix, if anything has been killed for memory so far. */
int cgroups_check_room(const struct guest *guest, struct error *err);
