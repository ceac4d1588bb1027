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

/* Returns as read() does. The checksum of the packet's TCP or UDP may be unfinished. */
ssize_t tun_read(const struct guest *guest, uint8_t data[TUN_MTU]);
/* The first is for a packet with right checksums, and the second for a TCP packet from tun_read().
 * One that does not fit is lost, as on any network. */
void tun_write(const struct guest *guest, const uint8_t *data, size_t len);
void tun_reflect(const struct guest *guest, const struct ip_packet *packet);
