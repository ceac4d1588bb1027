/* Serves one client's connection: checks where each request comes from, and routes it. */
#pragma once

#include "api/api.h"

/* Takes `fd`, and blocks until the connection is over. */
void front_serve(int fd, bool is_operator);

/* The HTTP status for a handler's negative errno. */
unsigned front_status(int code);
