/* How cloche-api gives up root. */
#pragma once

#include "base/paths.h"

/* Takes what `cloche serve` has sent on `server_fd`, and attaches the process to its monitor.
 * `ret_store_fd` gets a node's socket to the cluster's store, or -1. */
int confinement_take_links(int server_fd, int *ret_store_fd, struct error *err);

/* Leaves the process its open descriptors and the database's files, and nothing else of the host.
 * From then on `home->fd` serves only to measure the state folder's disk. */
int confinement_enter(struct home *home, struct error *err);
