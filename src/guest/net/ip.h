/* TCP and UDP packets of either IP version: reading them, readdressing them and refusing them. */
#pragma once

#include "base/util.h"

#include <netinet/in.h>

#define IP_REFUSAL_BYTES 128

struct endpoint {
    uint8_t address[16]; /* IPv4 uses the first four, and leaves the rest zero */
    uint16_t port;
};

struct ip_packet {
    uint8_t *data;
    size_t len;
    size_t header_len;
    bool v6;
    uint8_t protocol;  /* IPPROTO_TCP or IPPROTO_UDP */
    uint8_t tcp_flags; /* TH_SYN and the like */
    struct endpoint from, to;
    uint32_t sequence, acknowledged, payload_len; /* of TCP */
};

/* False for anything else, such as a fragment. The result points into `data`. */
bool ip_parse(uint8_t *data, size_t len, struct ip_packet *packet);

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);

/* TCP only. Both keep the checksums right. */
void ip_set_tcp_flags(struct ip_packet *packet, uint8_t flags);
void ip_readdress(struct ip_packet *packet, const struct endpoint *from, const struct endpoint *to);

/* Makes the reset or the "port unreachable" that answers a packet, and returns its length. */
size_t ip_refusal(const struct ip_packet *packet, uint8_t reply[IP_REFUSAL_BYTES]);
