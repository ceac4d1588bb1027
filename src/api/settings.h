/* From the fields of E2B's requests to a sandbox's record. */
#pragma once

#include "api/api.h"

/* Fills a RECORD_NEW, which has a template and limits or is a snapshot's, from a create's body. */
int settings_for_create(const struct client *client, struct record *record, struct error *err);
/* Sets the policy from allowOut and denyOut, and the headers from rules. `internet` is
 * allow_internet_access. Either may be NULL. */
int settings_for_network(const json_t *network, const json_t *internet, struct record *record,
                         struct error *err);
/* Sets the policy of a sandbox that has a task: what is asked, within the grant. `values` is as in
 * struct brought_secrets. */
int settings_set_policy_within_grant(struct record *record, json_t *asked, const json_t *values,
                                     struct error *err);
/* A name can only confirm the tier, or a key could choose a weaker one than its server's. It may be
 * NULL. */
int settings_check_isolation(const char *name, const char *engine, struct error *err);

/* The body's "timeout", or the default. */
int settings_read_timeout(const json_t *body, int64_t *ret_ms, struct error *err);
/* Sets end_ms to that long from now. */
int settings_set_timeout(const json_t *body, struct record *record, struct error *err);
