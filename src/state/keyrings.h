/* Makes a sandbox's keyring (egress/keyring.h) from its record, the server's default secrets and
 * its owner's stored ones, and gives it to the sandbox's keeper. */
#pragma once

#include "state/stored_secrets.h"

/* What the server was started with. Set before the first thread starts. */
extern struct keyring_settings {
    const json_t *defaults;       /* secrets, in the form of a record's */
    const json_t *default_owners; /* who gets those; everyone if it is empty */
    bool lacks_key;               /* this node has not been given its cluster's key */
} keyring_settings;

/* Fails, with the fix, on a node that cannot make or open the seals of the others. */
int keyrings_check_key(struct error *err);
/* Gives the seal of a client's value, as a string. */
int keyrings_seal(const char *owner, const char *value, json_t **ret_seal, struct error *err);

/* Whether it needs the stored value with that reference, or with NULL, any. */
bool keyrings_uses(const struct record *record, const char *reference);

/* Sets the variables that its keyring gives its commands. An interpreter that is already running
 * would not see them otherwise. */
void keyrings_set_variables(const struct record *record, json_t *variables);

/* For a session that is to start, or to have its network changed. Asks a cluster's store for the
 * latest values, gives the record a seed if it needs one, and notes the keyring as its session's.
 * Leaves `keyring` empty for a sandbox that has never had a secret or a rule. */
int keyrings_prepare(struct record *record, struct buffer *keyring, struct error *err);
/* Refuses a record whose keyring would be too large with the values that are stored now. */
int keyrings_check_size(const struct record *record, struct error *err);

/* Whether its session has the keyring that it should have, by the table `secrets`. */
bool keyrings_is_current(const struct record *record);
/* Gives a held record's session that keyring, unless it has it, and stores the record. */
int keyrings_update(struct record *record, struct error *err);
