/* From the fields of E2B's requests to a sandbox's record. */
#pragma once

#include "api/api.h"

/* Fills a RECORD_NEW, which has a template and limits or is a snapshot's, from a create's body. */
int settings_for_create(const struct client *client, struct record *record, struct error *err);
/* Sets the policy from allowOut and denyOut, and the headers from rules. `internet` is
 * allow_internet_access. Either may be NULL. */
int settings_for_network(const json_t *network, const json_t *internet, struct record *record,
                         struct error *err);

/* The body's "timeout", or the default. */
int settings_read_timeout(const json_t *body, int64_t *ret_ms, struct error *err);
/* Sets end_ms to that long from now. */
int settings_set_timeout(const json_t *body, struct record *record, struct error *err);
