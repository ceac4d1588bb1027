/* From a request's secrets and `network.rules` to the seals in a sandbox's record. */
#pragma once

#include "state/record.h"

/* What a request has for the secrets of its policy. Either may be NULL. */
struct brought_secrets {
    const json_t *sealed; /* the operator's, as egress/definition.h makes them */
    const json_t *values; /* anyone's: [{"name", "host", "keys": as in struct source}] */
};

/* Makes each of a key's "secrets" name no source of the server's but a stored one. */
int secret_settings_restrict_sources(json_t *entries, const json_t *values, struct error *err);

/* Gives a RECORD_NEW the secrets that its policy lists. `variables` is the request's envVars. */
int secret_settings_take_secrets(struct record *record, struct brought_secrets brought,
                                 const json_t *variables, struct error *err);

/* Replaces the record's headers. `rules` may be NULL. */
int secret_settings_take_rules(struct record *record, const json_t *rules, struct error *err);
