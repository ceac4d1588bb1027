/* The secrets that owners have stored. Each value is a seal, which this process cannot open.
 *
 * They are read from the table `secrets`. On a node that is a copy in memory of the store's
 * values/OWNER/NAME, so call storage->refresh_secrets() before reading it.
 */
#pragma once

#include "state/record.h"

#define SECRET_NAME_MAX 128
#define SECRET_ID_PREFIX "sec_"
#define SECRET_RANDOM_PREFIX "v2."

struct stored_secret {
    char owner[OWNER_MAX + 1];
    char name[SECRET_NAME_MAX + 1]; /* empty if there is no such secret */
    char id[sizeof(SECRET_ID_PREFIX) + 24];
    /* What ${e2b.secrets.REFERENCE} calls it: its name, or SECRET_RANDOM_PREFIX and digits. */
    char reference[SECRET_NAME_MAX + 1];
    int64_t revision, created_ms, updated_ms;
    json_t *metadata;
    json_t *seal;
    char etag[128]; /* of the store's entry that it was read from */
};

#define AUTO_STORED_SECRET(name) AUTO(stored_secret_done) struct stored_secret name = {0}

void stored_secret_done(struct stored_secret *secret);
bool stored_secret_is_randomized(const struct stored_secret *secret);

/* The stored form. Reading replaces `secret`, and writing returns NULL if memory is short. */
int stored_secret_read(const json_t *doc, struct stored_secret *secret, struct error *err);
json_t *stored_secret_write(const struct stored_secret *secret);

/* Both ignore letter case, and leave the name empty if there is none. */
int stored_secret_find(const char *owner, const char *name_or_id, struct stored_secret *secret,
                       struct error *err);
int stored_secret_resolve(const char *owner, const char *reference, struct stored_secret *secret,
                          struct error *err);

/* These change only the table. What they replace is erased from the database's files. */
int stored_secret_put(const struct stored_secret *secret, struct error *err);
int stored_secret_remove(const struct stored_secret *secret, struct error *err);
