/* The snapshots of a remote `cloche mcp`. Any of its sandboxes can start from them, and they end
 * with its tether. */
#pragma once

#include "api/tether.h"

int tether_on_snapshot(struct monitor_call *call, struct error *err);
int tether_on_discard(struct monitor_call *call, struct error *err);

/* Needs the lock. The copy's descriptors stay the tether's. */
int tether_find_snapshot(struct tether *tether, const char *name, struct sandbox_snapshot *ret,
                         struct error *err);
/* Once no worker is left. */
void tether_discard_snapshots(struct tether *tether);
