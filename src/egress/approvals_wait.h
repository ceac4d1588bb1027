/* The proxy's side of a request or a connection that waits for an approval. The keeper asks, and
 * answers. */
#pragma once

#include "egress/connection.h"
#include "http/head.h"

/* Blocks until it is decided or the guest has gone. If it is allowed, the connection to the server
 * is a new one, since few servers would have waited. */
struct decision approvals_wait_for(struct connection *connection, const struct http_head *request,
                                   const struct buffer *body);

/* The same for a connection that no rule allows. It is accepted inside the guest meanwhile, so that
 * a program's connect() does not time out. None of its bytes are read. */
struct decision approvals_wait_for_unlisted(struct connection *connection);

/* Handles PROXY_ANSWER. */
void approvals_wait_on_answer(struct cursor *body);
