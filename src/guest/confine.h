/* What the workload may not do, as far as the guest's own kernel enforces it. */
#pragma once

#include "guest/guest.h"

/* Makes sure that no program started from now on can mount, set the clock or inspect the agent. */
int confine_boot(struct error *err);

/* Picks the workload's CPUs and sets its cgroups' limits. */
int confine_claim(struct guest *guest, struct error *err);

/* Builds the Landlock ruleset, then gives up mounting for good. Comes last. */
int confine_lock(struct guest *guest, struct error *err);

/* The four below return -1 and set errno. They allocate nothing, so a vfork child may call them.
 * A `pid` of 0 is the caller. */

/* Makes it one of the workload's, for the limits on memory and processes. It must still be root. */
int confine_count(const struct guest *guest, pid_t pid);
/* A container has no cgroup for the workload alone, so a session's processes are limited for each
 * user. Call it after the change of user: before that, the limit would stop the exec of the very
 * command that is to end a fork bomb. */
int confine_forks(const struct guest *guest, pid_t pid);
/* Both of those, and the workload's CPUs. */
int confine_process(const struct guest *guest, pid_t pid);
/* Turns the caller into the workload's user, under its ruleset. */
int confine_self(const struct guest *guest);

/* Which limits are exhausted, as enum reached, counting `just_exited` processes as still there. */
uint32_t confine_reached(const struct guest *guest, unsigned just_exited);

/* For a fork of the agent that is to be envd. Returns -1 and sets errno. */
int confine_envd(const struct guest *guest);
