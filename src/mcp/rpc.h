/* The Model Context Protocol on standard input and output: JSON-RPC, a message to a line. Both the
 * revisions with a handshake and the one without are spoken. */
#pragma once

#include "mcp/call_queue.h"

/* Returns at a signal to stop, or once the input has ended and all that it asked is answered.
 * `calls` is then stopped, and needs call_queue_done() before the session ends. */
int mcp_serve(struct mcp_session *mcp, struct call_queue *calls, struct error *err);
