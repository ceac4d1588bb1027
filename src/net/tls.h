/* TLS for code that knows only sockets. A thread for each connection passes the bytes on. */
#pragma once

#include "base/error.h"

#include <openssl/ssl.h>

/* What the cluster's authority calls its two kinds of member. */
#define TLS_NODE_NAME "node.cloche"
#define TLS_GATEWAY_NAME "gateway.cloche"

#define TLS_HANDSHAKE_MS 5000

struct tls_files {
    const char *certificate, *key; /* NULL for a client that has none */
    /* Whom the peer's certificate must come from. If NULL, a client trusts the host's authorities,
     * and a server asks for none. */
    const char *authority;
};

int tls_context(const struct tls_files *files, bool is_server, SSL_CTX **ret, struct error *err);

/* Takes `fd`, waits for the handshake, and returns a socket that carries the plain bytes. The peer
 * must prove that it is `peer_name`, unless that is NULL. */
int tls_start(SSL_CTX *context, int fd, const char *peer_name, struct error *err);
