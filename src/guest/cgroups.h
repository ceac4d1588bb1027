/* The limits that the host's cgroup cannot apply, because it does not see the guest's processes:
 * their number in any kernel of our own, and their memory in a virtual machine. */
#pragma once

#include "guest/guest.h"

/* Creates the cgroups, where the workload cannot reach them. */
int cgroups_boot(struct guest *guest, const struct guest_limits *likely, struct error *err);
int cgroups_limit(const struct guest *guest, struct error *err);

/* These two return -1 and set errno. They allocate nothing, so a vfork child may call them. */

/* Counts `pid`, or the caller if it is 0, among the workload's processes. */
int cgroups_count_process(const struct guest *guest, pid_t pid);
/* Counts the caller's memory against the workload's limit, in a virtual machine. */
int cgroups_count_memory(const struct guest *guest);

/* On gVisor, stops the workload's processes, or lets them go on. They cannot tell. */
void cgroups_freeze(const struct guest *guest, bool frozen);

uint64_t cgroups_process_count(const struct guest *guest);
