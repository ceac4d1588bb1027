/* What lets a request into a sandbox: its access token, its traffic token, or a signed URL.
 *
 * The signature of E2B's URLs for files is a hash of the request and the sandbox's access token,
 * and nothing else in the URL names the sandbox.
 */
#pragma once

#include "api/api.h"

#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"

struct traffic_token {
    char text[TOKEN_DIGITS + 1];
};

/* In a time that does not tell how alike they are. */
bool tokens_equal(const char *given, const char *expected);

/* Every sandbox has one, since it is all that the SDKs send for contexts. */
struct traffic_token traffic_token_of(const struct record *record);
bool traffic_token_is_given(const struct record *record, const struct http_head *request);
/* Whether the sandbox's ports are private. */
bool traffic_token_is_needed(const struct record *record);

/* Appends the path and the query of a URL that reads one file until that date. */
void signed_url_put_download(struct buffer *out, const char *path, const char *token,
                             int64_t expiry_s);
/* Does not look at the expiry date. */
bool signed_url_check(const struct http_head *request, const char *token);
/* The sandbox that has signed the request, or else whose token is `token`, which may be NULL.
 * -ENOKEY if there is none. */
int signed_url_find_signer(const struct http_head *request, const char *token,
                           char id[ID_DIGITS + 1], struct error *err);
