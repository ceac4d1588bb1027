/* The confined gateway cannot reach Unix sockets, and Nomad's may close at any time. So a child
 * that is started beforehand connects to that one socket on request. It reads nothing else. */
#pragma once

#include "base/error.h"

/* The caller must have one thread. The child ends when the caller does. */
int dialer_start(const char *path, struct error *err);

/* Returns a connected socket, or -1 with errno. For one thread at a time. */
int dialer_connect(void);
