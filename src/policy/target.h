/* Where a connection goes, in one canonical form: the name that is checked is the name that is
 * dialled. */
#pragma once

#include "base/error.h"
#include "policy/address.h"

#define HOST_NAME_BYTES 254 /* the longest name in DNS, and a NUL */

struct host {
    char name[HOST_NAME_BYTES]; /* lower case, no final dot; or the address, in its standard form */
    bool is_address;
    struct address address;
};

struct target {
    struct host host;
    uint16_t port;
};

struct target_text {
    char text[HOST_NAME_BYTES + sizeof("[]:65535")];
};

/* For hostile text: an ASCII name, or an address in any spelling that a resolver would take for
 * one. */
bool host_parse(const char *text, size_t len, struct host *ret);
/* HOST or HOST:PORT, with brackets around IPv6. `ret->port` is 0 if there is none. */
bool target_parse(const char *text, size_t len, struct target *ret);
struct target_text target_format(const struct target *target);

/* 1 to 65535, in plain decimal; otherwise 0. */
uint16_t port_parse(const char *text, size_t len);

/* For what a person typed. Converts an international name, and refuses what is ambiguous. */
int host_parse_typed(const char *text, size_t len, struct host *ret, struct error *err);
