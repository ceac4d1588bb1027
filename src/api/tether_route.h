/* POST /cloche/v1/attach, which turns a connection into a tether (api/tether.h). */
#pragma once

#include "api/api.h"

/* Returns when the connection has ended, and its sandboxes with it. */
int tether_serve(struct client *client, struct error *err);
