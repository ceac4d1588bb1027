/* The ranges are from IANA's special-purpose address registries and the clouds' own manuals. */
#include "policy/address.h"

#include <arpa/inet.h>

#define V4(a, b, c, d, bits)                           \
    {                                                  \
        {{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (bits) \
    }
#define V6(bits, ...)         \
    {                         \
        {{__VA_ARGS__}}, bits \
    }

static const struct range all_v4 = V4(0, 0, 0, 0, 0);

static const struct range forbidden[] = {
    V4(169, 254, 0, 0, 16),     /* link-local: the metadata of most clouds */
    V4(100, 100, 100, 200, 32), /* Alibaba */
    V4(192, 0, 0, 192, 32),     /* Oracle */
    V4(168, 63, 129, 16, 32),   /* Azure */
    V4(0, 0, 0, 0, 8),          /* "this host" by another name */
    V4(224, 0, 0, 0, 4),        /* multicast */
    V4(255, 255, 255, 255, 32),
    V6(32, 0xfd, 0x00, 0x0e, 0xc2),                     /* AWS: ::254, ::23 and others */
    V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), /* Google */
    V6(128, 0xfd, 0x00, 0x00, 0xc1, [12] = 0xa9, 0xfe, 0xa9, 0xfe), /* Oracle */
    V6(128, 0xfd, 0x00, 0x00, 0x42, [15] = 0x42),                   /* Scaleway */
    V6(10, 0xfe, 0x80),                                             /* link-local */
    V6(8, 0xff),                                                    /* multicast */
    V6(128, 0),
};

static const struct range private[] = {
    V4(127, 0, 0, 0, 8),   V4(10, 0, 0, 0, 8),
    V4(172, 16, 0, 0, 12), V4(192, 168, 0, 0, 16),
    V4(100, 64, 0, 0, 10), V4(192, 0, 0, 0, 24),
    V4(198, 18, 0, 0, 15), V4(240, 0, 0, 0, 4),
    V6(128, [15] = 1),     V6(7, 0xfc),
    V6(10, 0xfe, 0xc0),    V6(48, 0, 0x64, 0xff, 0x9b, 0, 1), /* a site's own NAT64 */
    V4(28, 18, 0, 0, 16), /* a guest's made-up addresses, which must not be taken for real ones */
};

/* Where an IPv6 address can hold an IPv4 one that a router would then forward to. */
static const struct carrier {
    struct range range;
    uint8_t places[4];
    uint8_t mask;
} carriers[] = {
    {V6(96, 0), {12, 13, 14, 15}, 0},                   /* IPv4-compatible */
    {V6(96, [8] = 0xff, 0xff), {12, 13, 14, 15}, 0},    /* translated */
    {V6(32, 0, 0x64, 0xff, 0x9b), {12, 13, 14, 15}, 0}, /* NAT64 */
    {V6(16, 0x20, 0x02), {2, 3, 4, 5}, 0},              /* 6to4 */
    {V6(32, 0x20, 0x01, 0, 0), {4, 5, 6, 7}, 0},        /* Teredo's server */
    {V6(32, 0x20, 0x01, 0, 0), {12, 13, 14, 15}, 0xff}, /* and its client */
};

/* A site's NAT64 prefix may have any of these lengths, which move the IPv4 address (RFC 6052). */
static const uint8_t site_nat64_places[][4] = {{6, 7, 9, 10}, {7, 9, 10, 11}, {9, 10, 11, 12}};

struct address address_from_v4(const void *four_bytes)
{
    struct address address = all_v4.first;

    memcpy(address.bytes + 12, four_bytes, 4);
    return address;
}

bool address_parse(const char *text, struct address *ret)
{
    uint8_t v4[4];

    if (inet_pton(AF_INET, text, v4) != 1)
        return inet_pton(AF_INET6, text, ret->bytes) == 1;
    *ret = address_from_v4(v4);
    return true;
}

bool address_is_v4(const struct address *address)
{
    return memcmp(address->bytes, all_v4.first.bytes, 12) == 0;
}

bool address_is_loopback(const struct address *address)
{
    return range_contains(&(struct range)V4(127, 0, 0, 0, 8), address) ||
           range_contains(&(struct range)V6(128, [15] = 1), address);
}

struct address_text address_format(const struct address *address)
{
    struct address_text out;
    bool v4 = address_is_v4(address);

    inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? 12 : 0), out.text, sizeof(out.text));
    return out;
}

bool range_contains(const struct range *range, const struct address *address)
{
    size_t whole = range->bits / 8;
    unsigned rest = range->bits % 8;

    if (address_is_v4(&range->first) != address_is_v4(address) ||
        memcmp(range->first.bytes, address->bytes, whole) != 0)
        return false;
    return rest == 0 || (range->first.bytes[whole] ^ address->bytes[whole]) >> (8 - rest) == 0;
}

static enum address_class classify_alone(const struct address *address)
{
    for (size_t i = 0; i < ARRAY_LEN(forbidden); i++) {
        if (range_contains(&forbidden[i], address))
            return ADDRESS_FORBIDDEN;
    }
    for (size_t i = 0; i < ARRAY_LEN(private); i++) {
        if (range_contains(&private[i], address))
            return ADDRESS_PRIVATE;
    }
    return ADDRESS_PUBLIC;
}

static enum address_class classify_carried(const struct address *address, const uint8_t places[4],
                                           uint8_t mask)
{
    uint8_t v4[4];

    for (size_t i = 0; i < 4; i++)
        v4[i] = address->bytes[places[i]] ^ mask;
    struct address carried = address_from_v4(v4);
    /* Zeros are a field that is not in use. */
    return v4[0] == 0 ? ADDRESS_PRIVATE : classify_alone(&carried);
}

enum address_class address_classify(const struct address *address)
{
    static const uint8_t isatap[] = {0, 0x5e, 0xfe}, last[] = {12, 13, 14, 15};
    enum address_class worst = classify_alone(address);

    if (address_is_v4(address))
        return worst;
    for (const struct carrier *carrier = carriers; carrier < carriers + ARRAY_LEN(carriers);
         carrier++) {
        if (range_contains(&carrier->range, address))
            worst = MAX(worst, classify_carried(address, carrier->places, carrier->mask));
    }
    if (memcmp(address->bytes + 9, isatap, sizeof(isatap)) == 0)
        worst = MAX(worst, classify_carried(address, last, 0));
    if (range_contains(&private[ARRAY_LEN(private) - 1], address)) {
        for (size_t i = 0; i < ARRAY_LEN(site_nat64_places); i++)
            worst = MAX(worst, classify_carried(address, site_nat64_places[i], 0));
    }
    return worst;
}

bool range_is_explicit(const struct range *range)
{
    for (size_t i = 0; i < ARRAY_LEN(private); i++) {
        if (range->bits >= private[i].bits && range_contains(&private[i], &range -> first))
            return true;
    }
    return range->bits == 128;
}
