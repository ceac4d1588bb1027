/* The interface that every address outside loopback is routed to. Its other end is the agent. */
#pragma once

#include "guest/guest.h"
#include "guest/net/ip.h"

#define TUN_MTU 65535

/* The guest's own address there, and one that is routed there and belongs to nobody. */
struct endpoint tun_own_address(bool v6);
struct endpoint tun_peer_address(bool v6);

/* Creates it on the guest's tun_fd. `ret_has_v6` is false on a kernel without IPv6. */
int tun_create(struct guest *guest, bool *ret_has_v6, struct error *err);
