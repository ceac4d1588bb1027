/* IP addresses, their ranges, and which of them a sandbox may ever reach. Nothing here opens a
 * socket. */
#pragma once

#include "base/util.h"

#include <netinet/in.h>

/* An IPv4 address is held in its IPv4-mapped form, so that the two spellings cannot differ. */
struct address {
    uint8_t bytes[16];
};

struct range {
    struct address first;
    unsigned bits; /* of all 128 */
};

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,   /* loopback, private and special ranges: only by an explicit rule */
    ADDRESS_FORBIDDEN, /* cloud metadata, and what is no single host: by no rule at all */
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

/* Only the standard forms: four decimal numbers, or IPv6 with no brackets or zone. */
bool address_parse(const char *text, struct address *ret);
struct address address_from_v4(const void *four_bytes);
bool address_is_v4(const struct address *address);
bool address_is_loopback(const struct address *address);
struct address_text address_format(const struct address *address);

/* An IPv6 address that carries an IPv4 one is at least as restricted as that is. */
enum address_class address_classify(const struct address *address);

/* Ranges of one family never contain the other's addresses. */
bool range_contains(const struct range *range, const struct address *address);
/* Whether naming this range is a deliberate choice of private addresses, as 0.0.0.0/0 is not. */
bool range_is_explicit(const struct range *range);
