/* The nodes, as one gateway sees them. Nothing here needs to outlast it: Nomad says which there
 * are, and a thread for each asks how it is. */
#pragma once

#include "cluster/config.h"

#define FLEET_MAX 1024
#define NO_NODE "no node answers; see 'nomad job status cloche-node'"

struct node_address {
    char text[64];
};

int fleet_init(const struct cluster *cluster, struct error *err);

/* `addresses` is all that Nomad lists. Any other is kept for as long as it answers, as in a drain.
 */
void fleet_follow(const json_t *addresses);

/* Until each has answered or failed to, so that the first client does not find the cluster empty.
 */
void fleet_await_first_reports(void);

/* Connects, and has the node prove that it is one. Fails at once for one that has stopped
 * answering. */
int fleet_connect(const struct node_address *address, struct http_link *link, struct error *err);
bool fleet_is_down(const struct node_address *address);

/* These return an array of the addresses of the nodes that answer. */
json_t *fleet_by_prefix(const char *sandbox_id);
/* The best place for a new sandbox first. `template` may be NULL. */
json_t *fleet_by_room(const char *template);
/* In an order that depends on `key` alone, and so is the same for every gateway. */
json_t *fleet_by_key(const char *key);

/* Counts a sandbox that is on its way there, until the node's next report. */
void fleet_note_placed(const struct node_address *address, const char *template);

struct node_address node_address_at(const json_t *addresses, size_t index);

void fleet_put_metrics(struct buffer *out);
