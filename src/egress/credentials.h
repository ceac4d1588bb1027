/* Puts real secrets in place of a request's placeholders, and refuses the guest's own. */
#pragma once

#include "egress/connection.h"
#include "egress/mask.h"
#include "egress/sigv4.h"

/* Whether any secret is for the target's host; and for its port too. */
bool credentials_guard_host(const struct connection *connection);
bool credentials_guard_port(const struct connection *connection);

/* Whether the request can be signed only once its whole body is known. */
bool credentials_need_body(const struct http_head *request);

/* Rewrites the request, and adds to `mask` what its response must not show. `body` may be NULL
 * unless it is needed. `ret_sent_secret` says whether this host is ever sent a secret itself. */
struct decision credentials_apply(struct connection *connection, struct http_head *request,
                                  const struct buffer *body, struct mask *mask,
                                  bool *ret_sent_secret);
