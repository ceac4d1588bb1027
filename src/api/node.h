/* The server as one node of a cluster: joining it, its chores, and what gateways ask of it. */
#pragma once

#include "api/api.h"

/* Reads the node's name from the state folder, or draws one. */
int node_find_name(struct error *err);
/* Tells the store the node's address. */
int node_join(struct error *err);
/* After a drain that has left no sandbox behind. */
void node_leave(void);

/* A thread. Follows the store's templates, and attends to its sandboxes. */
void *node_do_chores(void *unused);

/* wire/node.h has these routes. */
int node_report_load(struct client *client, struct error *err);
int node_locate(struct client *client, struct error *err);
