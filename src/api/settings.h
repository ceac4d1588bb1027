/* From the fields of E2B's requests to a sandbox's record. */
#pragma once

#include "api/api.h"

#define DEFAULT_TIMEOUT_S 300

/* Fills `record`, which is empty or a snapshot's, from the body of a create. */
int settings_for_create(const struct client *client, json_t *record, struct error *err);
/* Sets the policy from allowOut and denyOut. `internet` is allow_internet_access. Either may be
 * NULL. */
int settings_for_network(json_t *network, const json_t *internet, json_t *record,
                         struct error *err);

/* Sets end_ms from the body's "timeout". */
int settings_set_timeout(const json_t *body, json_t *record, struct error *err);
