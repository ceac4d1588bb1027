/* From a request's secrets and `network.rules` to the seals in a sandbox's record. */
#pragma once

#include "state/record.h"

/* Gives a RECORD_NEW the secrets that its policy lists. `sealed` has the operator's seals of some
 * or all of them, and may be NULL. `variables` is the request's envVars. */
int secret_settings_take_secrets(struct record *record, const json_t *sealed,
                                 const json_t *variables, struct error *err);

/* Replaces the record's headers. `rules` may be NULL. */
int secret_settings_take_rules(struct record *record, const json_t *rules, struct error *err);
