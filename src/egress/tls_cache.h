/* What the proxy keeps from one TLS connection to the next, for the targets that its sandbox has
 * used last. Nothing is shared between sandboxes. Any thread may call these. */
#pragma once

#include "egress/authority.h"
#include "policy/target.h"

#include <openssl/ssl.h>
#include <pthread.h>

#define TLS_CACHE_TARGETS 64

/* Lets a handshake stand on an earlier one, in which the target proved its name. */
struct tls_ticket {
    SSL_SESSION *session; /* or NULL */
    time_t good_until;
};

/* Begins as zeros, but for the lock. */
struct tls_cache {
    pthread_mutex_t lock;
    uint64_t uses;
    struct tls_cache_entry {
        struct target target;
        uint64_t last_use;
        X509 *certificate; /* for the guest */
        time_t issued_at;
        struct tls_ticket ticket; /* from the server */
    } entries[TLS_CACHE_TARGETS];
};

/* Issues one for `key` if need be. The caller frees it. NULL on failure. */
X509 *tls_cache_certificate(struct tls_cache *cache, const struct target *target,
                            const struct authority *authority, EVP_PKEY *key);

/* Takes over the ticket's session. */
void tls_cache_put_ticket(struct tls_cache *cache, const struct target *target,
                          struct tls_ticket ticket);
/* Gives a ticket only once, and only while it is good at `now`. The caller frees its session. */
struct tls_ticket tls_cache_take_ticket(struct tls_cache *cache, const struct target *target,
                                        time_t now);
