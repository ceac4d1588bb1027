/* The server's socket, from both ends. A client gets -ENOTCONN if no server is there, and -ETIME if
 * one is and does not answer. */
#pragma once

#include "base/json.h"
#include "client/spec.h"

/* An owner-only socket in the state folder. Replaces any that is there: hold the server's lock. */
int home_listen(const struct home *home, const char *name, int type, struct error *err);
/* Returns -1 and sets errno on failure. */
int home_connect(const struct home *home, const char *name, int type, int timeout_s);

/* Returns the control socket of a sandbox, which may still be starting. */
int server_take(const struct home *home, const struct sandbox_spec *spec, bool *ret_pooled,
                struct limits *ret_limits, struct error *err);

int server_status(const struct home *home, json_t **ret_status, struct error *err);
