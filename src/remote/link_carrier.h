/* Carries the requests of a `cloche run` or `cloche mcp` to the server, over one connection. */
#pragma once

#include "base/json.h"

/* Returns when the command has shut `link_fd`, and the server has ended its sandboxes. A connection
 * that is lost takes them along, and the next sandbox gets a new one. */
void link_carrier_run(int link_fd, json_t *order);
