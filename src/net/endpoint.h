/* A server that we are a client of: the store, Nomad, or a node. */
#pragma once

#include "http/link.h"
#include "net/tls.h"
#include "policy/target.h"

#include <limits.h>

#define ENDPOINT_CONNECT_S 3

struct endpoint {
    struct target target;
    char authority[sizeof(struct target_text)]; /* HOST[:PORT], or the socket's path */
    char path[PATH_MAX];                        /* with no slash at its end; or the socket's */
    bool is_unix, is_secure;
    SSL_CTX *tls; /* its user sets this if it is secure */
};

/* http://HOST[:PORT][/PATH], https://..., or unix:PATH. */
int endpoint_parse(const char *url, struct endpoint *ret, struct error *err);

/* Returns a socket. Waits that long for each of the host's addresses. */
int endpoint_connect_tcp(const struct endpoint *endpoint, int patience_s, struct error *err);
/* Connects by TCP and TLS, and the server must prove that it is `peer_name`. Blocks for a few
 * seconds at most, past any look-up. `link` must be closed, or have an `fd` of -1. */
int endpoint_connect(const struct endpoint *endpoint, const char *peer_name, struct http_link *link,
                     struct error *err);

/* Makes a connection fail within seconds if its server vanishes. */
void endpoint_keep_alive(int fd);
