/* The guest's mounts and identity, in the three stages of a sandbox's life. */
#pragma once

#include "guest/guest.h"

/* Before the warm-up: a small /tmp, and stand-ins for the files that differ between clones. */
int system_boot(struct error *err);

/* After each boot or restore: this clone's host name and machine id. */
int system_wake(const struct guest *guest, struct error *err);

/* Mounts the bounded scratch space, and moves the agent to the task's root and home. */
int system_claim(struct guest *guest, struct error *err);
