/* A cluster's API keys, in its store: keys/HASH says whose it is, and owners/OWNER/HASH lists them.
 */
#pragma once

#include "api/api.h"

/* {"owner", "approver"}, or NULL. An answer is remembered for a few seconds. */
int shared_keys_find(const char *hash, json_t **ret_key, struct error *err);
int shared_keys_add(const char *hash, const char *owner, bool is_approver, struct error *err);
/* Appends {"owner", "maxSandboxes", "keys"} for each. */
int shared_keys_list(json_t *owners, struct error *err);
/* -ENOENT if the owner has none. */
int shared_keys_revoke(const char *owner, struct error *err);
