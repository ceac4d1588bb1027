/* Carries HTTP/1, one request at a time. Each is parsed, vetted and written out afresh, so a server
 * never sees framing that the proxy has not understood. */
#pragma once

#include "egress/connection.h"

/* Returns true if the connection has become a WebSocket, and false when it is over. */
bool exchange_run(struct connection *connection);
