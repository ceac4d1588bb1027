/* Which node a sandbox's requests go to. The nodes know; a gateway remembers only where to ask
 * first. */
#pragma once

#include "gateway/client.h"
#include "net/destination.h"

/* If there is no such sandbox, gives a node that will say so. -ESRCH if it is on one that is lost.
 */
int locate_sandbox(struct client *client, const char *id, struct node_address *ret_node,
                   struct error *err);

/* The sandbox whose token has signed the request's URL. */
int locate_signer(struct client *client, char id[ID_DIGITS + 1], struct error *err);
