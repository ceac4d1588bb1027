/* A GET of the gateway's own, to a node. */
#pragma once

#include "base/json.h"
#include "http/link.h"

/* `headers` is whole lines, or "". While the answer is slow to come, it is awaited as long as
 * `is_hopeless` is false of `link`; or if that is NULL, until the link's deadline.
 *
 * Returns -EREMOTEIO for an answer that is no success. After any other failure, the link is closed.
 */
int node_request_ask(struct http_link *link, const char *target, const char *headers,
                     bool (*is_hopeless)(const struct http_link *link), json_t **ret_answer,
                     struct error *err);
