/* Carries HTTP/1, one request at a time. Each is parsed, vetted and written out afresh, so a server
 * never sees framing that the proxy has not understood. */
#pragma once

#include "egress/connection.h"

/* Returns when the connection is over, also if it becomes a WebSocket. */
void exchange_run(struct connection *connection);
