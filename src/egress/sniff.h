/* What a guest's first bytes on a connection say of it. */
#pragma once

#include "policy/target.h"

#define SNIFF_MAX_BYTES (64 * KIB)

enum sniffed {
    SNIFFED_TOO_LITTLE, /* it is the start of TLS or HTTP: wait for the rest */
    SNIFFED_UNSURE,     /* it may yet turn into HTTP, or be all that some other protocol sends */
    SNIFFED_HTTP,
    SNIFFED_TLS,
    SNIFFED_OTHER,
};

/* For SNIFFED_TLS, `ret_name` is the one server name in the hello. It is empty if there is none,
 * there are several, or the hello is malformed. SNIFF_MAX_BYTES are always enough to tell. */
enum sniffed sniff(const uint8_t *data, size_t len, struct host *ret_name);
