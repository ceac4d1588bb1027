/* A server that we are a client of: the store, Nomad, or a node. */
#pragma once

#include "http/link.h"
#include "net/tls.h"
#include "policy/target.h"

#include <limits.h>

struct endpoint {
    struct target target;
    char authority[sizeof(struct target_text)]; /* for Host */
    char path[PATH_MAX];                        /* with no slash at its end; or the socket's */
    bool is_unix, is_secure;
    SSL_CTX *tls;          /* its user sets these two if it is secure */
    const char *peer_name; /* NULL for its host's */
};

/* http://HOST[:PORT][/PATH], https://..., or unix:PATH. */
int endpoint_parse(const char *url, struct endpoint *ret, struct error *err);

/* Blocks for a few seconds at most, past any look-up. `link` must be closed, or have an `fd` of -1.
 */
int endpoint_connect(const struct endpoint *endpoint, struct http_link *link, struct error *err);
