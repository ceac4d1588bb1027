#include "guest/net/ip.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#define V4_HEADER_BYTES 20
#define V6_HEADER_BYTES 40
#define TCP_HEADER_BYTES 20
#define UDP_HEADER_BYTES 8
#define ICMP_HEADER_BYTES 8

/* Offsets of fields. */
#define V4_CHECKSUM 10
#define TCP_SEQUENCE 4
#define TCP_ACKNOWLEDGED 8
#define TCP_HEADER_WORDS 12 /* in the upper four bits */
#define TCP_FLAGS 13
#define TCP_CHECKSUM 16

static uint16_t load16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static uint32_t load32(const uint8_t *bytes)
{
    return (uint32_t)load16(bytes) << 16 | load16(bytes + 2);
}

static void store16(uint8_t *bytes, uint32_t value)
{
    bytes[0] = (uint8_t)(value >> 8);
    bytes[1] = (uint8_t)value;
}

static size_t address_bytes(bool v6)
{
    return v6 ? 16 : 4;
}

/* The source, with the destination straight after it. */
static uint8_t *addresses(uint8_t *data, bool v6)
{
    return data + (v6 ? 8 : 12);
}

/* The Internet checksum's sum (RFC 1071), of an even number of bytes. */
static uint16_t add(uint32_t sum, const uint8_t *bytes, size_t len)
{
    for (size_t i = 0; i < len; i += 2)
        sum += load16(bytes + i);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)sum;
}

bool ip_parse(uint8_t *data, size_t len, struct ip_packet *packet)
{
    if (len < V4_HEADER_BYTES)
        return false;
    bool v6 = data[0] >> 4 == 6;
    *packet = (struct ip_packet){
        .data = data,
        .len = len,
        .header_len = v6 ? V6_HEADER_BYTES : (data[0] & 15U) * 4,
        .v6 = v6,
        .protocol = data[v6 ? 6 : 9],
    };

    bool tcp = packet->protocol == IPPROTO_TCP;
    if ((!tcp && packet->protocol != IPPROTO_UDP) || packet->header_len < V4_HEADER_BYTES ||
        len < packet->header_len + (tcp ? TCP_HEADER_BYTES : UDP_HEADER_BYTES) ||
        (!v6 && load16(data + 6) & (IP_MF | IP_OFFMASK)))
        return false;

    const uint8_t *transport = data + packet->header_len;
    memcpy(packet->from.address, addresses(data, v6), address_bytes(v6));
    memcpy(packet->to.address, addresses(data, v6) + address_bytes(v6), address_bytes(v6));
    packet->from.port = load16(transport);
    packet->to.port = load16(transport + 2);
    if (!tcp)
        return true;

    size_t headers_len = packet->header_len + (size_t)(transport[TCP_HEADER_WORDS] >> 4) * 4;
    packet->tcp_flags = transport[TCP_FLAGS];
    packet->sequence = load32(transport + TCP_SEQUENCE);
    packet->acknowledged = load32(transport + TCP_ACKNOWLEDGED);
    packet->payload_len = (uint32_t)(len - MIN(len, headers_len));
    return true;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && memcmp(a->address, b->address, sizeof(a->address)) == 0;
}

static void store_addresses(uint8_t *data, bool v6, const struct endpoint *from,
                            const struct endpoint *to)
{
    memcpy(addresses(data, v6), from->address, address_bytes(v6));
    memcpy(addresses(data, v6) + address_bytes(v6), to->address, address_bytes(v6));
}

/* For fields whose sum has gone from `before` to `after` (RFC 1624). */
static void adjust_checksum(uint8_t *field, uint16_t before, uint16_t after)
{
    uint32_t sum = (uint16_t)~load16(field) + (uint32_t)(uint16_t)~before + after;

    store16(field, ~add(sum, NULL, 0));
}

void ip_set_tcp_flags(struct ip_packet *packet, uint8_t flags)
{
    uint8_t *tcp = packet->data + packet->header_len;
    uint16_t before = load16(tcp + TCP_HEADER_WORDS);

    tcp[TCP_FLAGS] = packet->tcp_flags = flags;
    adjust_checksum(tcp + TCP_CHECKSUM, before, load16(tcp + TCP_HEADER_WORDS));
}

void ip_readdress(struct ip_packet *packet, const struct endpoint *from, const struct endpoint *to)
{
    uint8_t *pair = addresses(packet->data, packet->v6), *tcp = packet->data + packet->header_len;
    size_t pair_len = 2 * address_bytes(packet->v6);
    uint16_t before = add(0, pair, pair_len), before_with_ports = add(before, tcp, 4);

    store_addresses(packet->data, packet->v6, from, to);
    store16(tcp, from->port);
    store16(tcp + 2, to->port);
    uint16_t after = add(0, pair, pair_len);
    adjust_checksum(tcp + TCP_CHECKSUM, before_with_ports, add(after, tcp, 4));
    if (!packet->v6)
        adjust_checksum(packet->data + V4_CHECKSUM, before, after);
}

static size_t write_reset(const struct ip_packet *packet, uint8_t *tcp)
{
    const uint8_t *theirs = packet->data + packet->header_len;
    uint32_t sequence;

    store16(tcp, packet->to.port);
    store16(tcp + 2, packet->from.port);
    memcpy(&sequence, theirs + TCP_SEQUENCE, sizeof(sequence));
    sequence = htonl(ntohl(sequence) + 1);
    if (packet->tcp_flags & TH_ACK)
        memcpy(tcp + TCP_SEQUENCE, theirs + TCP_ACKNOWLEDGED, sizeof(sequence));
    else
        memcpy(tcp + TCP_ACKNOWLEDGED, &sequence, sizeof(sequence));
    tcp[TCP_HEADER_WORDS] = TCP_HEADER_BYTES / 4 << 4;
    tcp[TCP_FLAGS] = packet->tcp_flags & TH_ACK ? TH_RST : TH_RST | TH_ACK;
    return TCP_HEADER_BYTES;
}

static size_t write_unreachable(const struct ip_packet *packet, uint8_t *icmp)
{
    size_t quoted = packet->header_len + UDP_HEADER_BYTES;

    icmp[0] = packet->v6 ? ICMP6_DST_UNREACH : ICMP_DEST_UNREACH;
    icmp[1] = packet->v6 ? ICMP6_DST_UNREACH_NOPORT : ICMP_PORT_UNREACH;
    memcpy(icmp + ICMP_HEADER_BYTES, packet->data, quoted);
    return ICMP_HEADER_BYTES + quoted;
}

size_t ip_refusal(const struct ip_packet *packet, uint8_t reply[IP_REFUSAL_BYTES])
{
    bool v6 = packet->v6, tcp = packet->protocol == IPPROTO_TCP;
    uint8_t protocol = tcp ? IPPROTO_TCP : v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
    size_t header_len = v6 ? V6_HEADER_BYTES : V4_HEADER_BYTES;
    uint8_t *body = reply + header_len;

    memset(reply, 0, IP_REFUSAL_BYTES);
    size_t len = tcp ? write_reset(packet, body) : write_unreachable(packet, body);
    store_addresses(reply, v6, &packet->to, &packet->from);
    reply[0] = v6 ? 0x60 : 0x45;
    store16(reply + (v6 ? 4 : 2), (uint32_t)(v6 ? len : header_len + len));
    reply[v6 ? 6 : 9] = protocol;
    reply[v6 ? 7 : 8] = IPDEFTTL;
    if (!v6)
        store16(reply + V4_CHECKSUM, ~add(0, reply, header_len));

    uint16_t pseudo_header =
        protocol == IPPROTO_ICMP
            ? 0
            : add(protocol + (uint32_t)len, addresses(reply, v6), 2 * address_bytes(v6));
    store16(body + (tcp ? TCP_CHECKSUM : 2), ~add(pseudo_header, body, len));
    return header_len + len;
}
