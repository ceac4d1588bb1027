/* Puts real secrets in place of a request's placeholders, sets the headers of its host's rules, and
 * refuses the guest's own credentials. */
#pragma once

#include "egress/connection.h"
#include "egress/mask.h"
#include "egress/sigv4.h"

/* Whether any secret, or any rule with a credential, is for the target's host. */
bool credentials_guard_host(const struct connection *connection);
/* Whether any secret or rule is for its port too, so that only HTTP may be spoken there. */
bool credentials_guard_port(const struct connection *connection);
/* Whether a rule sets a header, if HTTPS is spoken there. */
bool credentials_set_headers(const struct connection *connection);

/* Whether the request can be signed only once its whole body is known. */
bool credentials_need_body(const struct http_head *request);

/* For every request. Rewrites it, and adds to `mask` what its response must not show. `body` may be
 * NULL unless it is needed. `ret_sent_secret` says whether this host is ever sent a secret itself.
 */
struct decision credentials_apply(struct connection *connection, struct http_head *request,
                                  const struct buffer *body, struct mask *mask,
                                  bool *ret_sent_secret);
