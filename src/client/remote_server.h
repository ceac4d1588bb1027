/* The server that $CLOCHE_URL names, in place of this host's. Only cloche-remote (remote/main.c)
 * reads the key or touches the network, so `cloche` itself needs no TLS library. */
#pragma once

#include "base/error.h"

/* The answer stays the same after the process has forgotten its environment. */
bool remote_is_on(void);
/* Refuses one of the two variables without the other. Call it before any other function here. */
int remote_check(struct error *err);
/* The error for what only the server's own host can do. `what` is a sentence that says why. */
int remote_refuse(const char *what, struct error *err);

/* Starts cloche-remote, which checks the variables. Returns the socket for its requests
 * (wire/remote_link.h), and ends when the last copy of that is closed. */
int remote_start(struct error *err);
/* The same, and attaches this process to that socket as to a monitor's. Do not close it. */
int remote_start_link(struct error *err);
/* Shuts such a link, and waits for cloche-remote, if it was started. */
void remote_await_end(void);
