/* The logs of a tether's sandboxes.
 *
 * The server and the keeper write what they see: the beginning, the end and the network. Only the
 * command knows what it has run and copied, so it reports those entries, and they are marked so.
 * All but the two handlers need the tether's lock.
 */
#pragma once

#include "api/tether.h"

/* Makes its own log, or admits it to its task. `name` is an MCP sandbox's. */
int tether_log_begin(struct tether *tether, struct tether_sandbox *box, const char *name,
                     struct error *err);
void tether_log_created(struct tether_sandbox *box);
/* Gives a result to each command that has none, and adds the end. Releases `fields`. */
void tether_log_end(struct tether_sandbox *box, json_t *fields);

/* Adds what its task holds, if it has one. Fails if that has been removed. */
int tether_log_add_labels(struct tether_sandbox *box, unsigned *labels, struct error *err);

int tether_on_entry(struct monitor_call *call, struct error *err);
int tether_on_receipt(struct monitor_call *call, struct error *err);
