#include "egress/tls_cache.h"

#define REISSUE_S 3600

/* With the lock held. A new target takes the place of the one that was used longest ago. */
static struct tls_cache_entry *entry_of(struct tls_cache *cache, const struct target *target)
{
    struct tls_cache_entry *oldest = cache->entries;

    for (size_t i = 0; i < ARRAY_LEN(cache->entries); i++) {
        struct tls_cache_entry *entry = &cache->entries[i];
        if (entry->target.port == target->port &&
            str_equal(entry->target.host.name, target->host.name)) {
            entry->last_use = ++cache->uses;
            return entry;
        }
        if (entry->last_use < oldest->last_use)
            oldest = entry;
    }
    X509_free(oldest->certificate);
    SSL_SESSION_free(oldest->ticket.session);
    *oldest = (struct tls_cache_entry){*target, .last_use = ++cache->uses};
    return oldest;
}

X509 *tls_cache_certificate(struct tls_cache *cache, const struct target *target,
                            const struct authority *authority, EVP_PKEY *key)
{
    pthread_mutex_lock(&cache->lock);
    struct tls_cache_entry *entry = entry_of(cache, target);
    if (!entry->certificate || time(NULL) - entry->issued_at > REISSUE_S) {
        X509_free(entry->certificate);
        entry->certificate =
            authority_issue(authority, target->host.name, target->host.is_address, key);
        entry->issued_at = time(NULL);
    }
    X509 *certificate = entry->certificate;
    if (certificate && !X509_up_ref(certificate))
        certificate = NULL;
    pthread_mutex_unlock(&cache->lock);
    return certificate;
}

void tls_cache_put_ticket(struct tls_cache *cache, const struct target *target,
                          struct tls_ticket ticket)
{
    pthread_mutex_lock(&cache->lock);
    struct tls_cache_entry *entry = entry_of(cache, target);
    SSL_SESSION_free(entry->ticket.session);
    entry->ticket = ticket;
    pthread_mutex_unlock(&cache->lock);
}

struct tls_ticket tls_cache_take_ticket(struct tls_cache *cache, const struct target *target,
                                        time_t now)
{
    pthread_mutex_lock(&cache->lock);
    struct tls_cache_entry *entry = entry_of(cache, target);
    struct tls_ticket ticket = entry->ticket;
    entry->ticket = (struct tls_ticket){0};
    pthread_mutex_unlock(&cache->lock);

    if (now < ticket.good_until)
        return ticket;
    SSL_SESSION_free(ticket.session);
    return (struct tls_ticket){0};
}
