/* Connecting to a server inside the guest, for a visitor from outside. */
#pragma once

#include "base/util.h"

/* Returns a socket, or -1. With `only_if_outer`, a server that listens on just 127.0.0.1 or ::1 is
 * not reached. */
int local_port_connect(uint16_t port, bool only_if_outer);
