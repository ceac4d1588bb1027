/* A sandbox's keyring: the seed of its placeholders, and the seals of all that its proxy may put
 * into requests. Whoever holds one learns no value from it. Only cloche-secrets opens the seals.
 *
 * A detached sandbox has exactly the secrets that are in its keyring. The "secrets" of its policy
 * mean nothing to its keeper, since the API can write those. An attached sandbox takes its secrets
 * from its policy, and its keyring has no entries.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define KEYRING_SEED_DIGITS 32 /* hexadecimal; see random_hex() */
#define KEYRING_MAX_BYTES (96 * KIB)
#define KEYRING_MAX_VALUES 128
#define KEYRING_MAX_HEADERS 256

/* A secret's "lifetime" counts from `created_ms`, a date. Values are sealed for `owner`. */
void keyring_begin(struct buffer *keyring, const char *seed, int64_t created_ms, const char *owner);

/* For an attached sandbox: a new seed, and the present date. */
int keyring_draw(struct buffer *keyring, struct error *err);

/* An operator's secret, as egress/definition.h sealed it. At most POLICY_MAX_SECRETS. */
void keyring_add_secret(struct buffer *keyring, const char *seal);
/* A stored value, as seal_value() sealed it. `reference` is its name or "v2.RANDOM", and matches in
 * any case. A request that needs a value which is not here is refused, so leave one out to revoke
 * it. */
void keyring_add_value(struct buffer *keyring, const char *reference, const char *seal);
/* One header of a host's rules, which header_rule_check() has passed. `seal` is of its value, by
 * seal_value(). Of two with one host and name, the later wins. A host whose rules set no header
 * still hides a wildcard's: add it with "" for both `name` and `seal`. */
void keyring_add_header(struct buffer *keyring, const char *host, const char *name,
                        const char *seal);

/* Refuses one that is malformed or has too much in it. An empty one is no keyring, and passes. */
int keyring_check(struct cursor keyring, struct error *err);

/* The rest is for reading. What is taken points into the keyring. */

struct keyring_head {
    const char *seed;
    int64_t created_ms;
    const char *owner;
};

struct keyring_entry {
    enum keyring_kind {
        KEYRING_SECRET,
        KEYRING_VALUE,
        KEYRING_HEADER,
        KEYRING_KIND_COUNT,
    } kind;
    const char *name; /* a value's reference, or a header's name */
    const char *seal;
    const char *detail; /* a header's host */
};

struct keyring_head keyring_take_head(struct cursor *keyring);
/* Returns false at the end, or if the cursor has failed. */
bool keyring_take_entry(struct cursor *keyring, struct keyring_entry *ret_entry);

/* As a field of a message. */
void keyring_put(struct buffer *message, struct cursor keyring);
struct cursor keyring_take(struct cursor *message);
