/* E2B's signed URLs for files. The signature is a hash of the request and the sandbox's access
 * token, and nothing else in the URL names the sandbox.
 *
 * Anybody can send one, so the tokens to try are kept in memory, away from the database's lock.
 */
#pragma once

#include "base/json.h"
#include "net/destination.h"

/* Does not look at the expiry date. */
bool signed_urls_check(const struct http_head *request, const char *token);
/* The sandbox that has signed the request, or else whose token is `token`, which may be NULL.
 * -ENOKEY if there is none. */
int signed_urls_find_signer(const struct http_head *request, const char *token,
                            char id[ID_DIGITS + 1], struct error *err);

/* For each record that this host gains or loses. */
int signed_urls_add_signer(const json_t *record, struct error *err);
void signed_urls_remove_signer(const char *id);
