/* Requests by a signed URL, the only ones that a web page may make of the API's own origin.
 *
 * The URL is the whole credential, so any origin may read the answer, and no cookie is involved.
 * The answer is a guest's, which must never act as that origin: as a page, a script or a cookie.
 */
#pragma once

#include "http/link.h"

/* For the route of files, where every other method is an upload. */
static inline bool request_only_reads(const struct http_head *request)
{
    return str_equal(request->method, "GET") || str_equal(request->method, "HEAD");
}

/* Whether it has the form of one. The signature may still be wrong. */
bool signed_request_is(const struct http_head *request);

/* Answers a browser's preflight, and returns whether it was one. Its signature is not checked, so
 * that a page can read why the request itself is refused. */
bool signed_request_answer_preflight(struct http_link *link);

/* Appends the headers, as whole lines, with which a page can read a refusal. */
void signed_request_put_headers(struct buffer *out);

/* Keeps only those of a guest's headers that describe the body, and adds ours. */
bool signed_request_amend_response(const struct http_head *request, struct http_head *response);
