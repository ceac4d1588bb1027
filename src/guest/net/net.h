/* The guest's side of the network. No packet leaves the guest: the agent turns each TCP connection
 * into a request to the host and two streams, and refuses everything else.
 *
 *     program ── SYN to X:443 ──> tun ──> agent ── MSG_CONNECT "name", 443 ──> host
 *                                           │  if the host agrees, readdresses the packets
 *     agent's listener <── tun <────────────┘  so that the guest's own kernel does the TCP
 *
 * So programs need no settings, any address and port is caught, and none of their ports is taken.
 * A sandbox with no rules gets the interface only when it first looks up a name.
 */
#pragma once

#include "guest/guest.h"
#include "guest/net/dns.h"

#define NET_POLL_FDS 4

struct net {
    struct guest *guest;
    struct mux *mux;
    struct dns dns;
    int dns_fd;
    int listeners[2];   /* IPv4 and IPv6 */
    struct flow *flows; /* NULL until the interface exists */
    uint32_t last_id;
};

#define NET_NONE .dns_fd = -1, .listeners = {-1, -1}

/* After each boot or restore. */
int net_wake(struct net *net, struct error *err);
/* Creates the interface, unless it exists. */
int net_open(struct net *net, struct error *err);

void net_watch(const struct net *net, struct pollfd fds[NET_POLL_FDS]);
int net_notice(struct net *net, const struct pollfd fds[NET_POLL_FDS], struct error *err);

/* Forgets the connections that the host has not finished opening, since it never will, and cuts
 * those that it has not ended. Call it before their streams are dropped. */
void net_forget(struct net *net);

/* Handles MSG_CUT. */
void net_on_cut(struct net *net, uint32_t id);
/* Handles MSG_VERDICT. */
int net_on_verdict(struct net *net, uint32_t id, bool accepted, struct error *err);
