/* What cloche-secrets holds for one sandbox: its secrets, header rules and stored values. */
#pragma once

#include "base/digest.h"
#include "egress/definition.h"
#include "egress/keyring.h"
#include "egress/source.h"

struct held_secret {
    struct definition definition;
    struct source source;
    struct digest_hex identity; /* of its definition */
};

struct secret_set {
    struct held_secret secrets[POLICY_MAX_SECRETS];
    size_t secret_count;
    bool is_from_policy;  /* and so no keyring changes the secrets */
    json_t *headers;      /* [host, name, value] for each */
    json_t *stored;       /* values, by their references in lower case */
    json_t *seen;         /* for each thing that can be asked for, its latest values */
    struct buffer layout; /* the body of SECRETS_LAYOUT */
};

/* `text` is a policy. Reads each source at once, as the caller. */
int secret_set_load_policy(struct secret_set *set, const char *text, struct error *err);
/* Replaces all that the last keyring gave. A file or a command is read only once it is needed.
 * After a failure the set must not be used. */
int secret_set_load_keyring(struct secret_set *set, struct cursor keyring, struct error *err);

/* Reads its file or runs its command, unless its value is still current. */
int secret_set_refresh(struct held_secret *held, struct error *err);

/* Writes the body of SECRETS_VALUE for that of SECRETS_ASK. Returns false if that is malformed. */
bool secret_set_answer(struct secret_set *set, struct cursor *question, struct buffer *answer);
