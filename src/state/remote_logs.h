/* Sandboxes' own logs in a cluster's store.
 *
 *     logs/ID/head                {"owner", "size", "head", "parts": [SHA-256...]}
 *     logs/ID/N                   the log's Nth 4 MiB
 *     logs/index/OWNER/ID/SIZE    empty, so that one listing tells a sweep all that it needs
 *
 * The node that has a sandbox has its log. It sends that before it lets go of the sandbox, and
 * after its end. A log only grows, and its head is written last, so a reader never gets a torn one.
 * Call the first two with the sandbox's hold.
 */
#pragma once

#include "audit/log_sweep.h"

/* Does nothing if this node has no own log of it. */
int remote_logs_send(const char *id, struct error *err);
/* Makes this node's copy the store's, if that has one. The copy counts as ended. */
int remote_logs_fetch(const char *id, struct error *err);

/* As log_sweep(). It spares the logs of the sandboxes that the store has an entry for. */
int remote_logs_sweep(const struct log_bounds *bounds, struct error *err);
