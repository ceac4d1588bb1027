/* The guest's mounts and identity, in the three stages of a sandbox's life. */
#pragma once

#include "guest/guest.h"

/* Before the warm-up: a small /tmp, and stand-ins for the files that differ between clones.
 * `user` is the template's, or "". */
int system_boot(struct guest *guest, const char *user, struct error *err);

/* After each boot or restore: this clone's randomness, and if it `renames`, its host name and
 * machine id. */
int system_wake(const struct guest *guest, const char *seed, bool renames, struct error *err);

/* Only a virtual machine's clock stands still in a snapshot. */
int system_set_date(const struct guest *guest, uint64_t date_us, struct error *err);

/* Mounts the writable folders from the disk, and moves the agent to the workload's root and home.
 * It can be called again, when the claim asks for a writable system after all. */
int system_provide(struct guest *guest, const struct guest_limits *limits, struct error *err);

typedef void (*system_visit_fn)(void *context, const struct guest *drafted);

/* Before the claim: builds the writable system ahead of time, and calls `visit` inside it, with the
 * guest as it would be there. Only the writable folders are missing. system_provide() completes the
 * draft, or removes it if the claim has no use for it. */
int system_draft(struct guest *guest, system_visit_fn visit, void *context, struct error *err);

/* Lists the workload's CPUs for os.cpu_count() and its like, which ignore the affinity mask. */
int system_show_cpus(const struct guest *guest, struct error *err);
