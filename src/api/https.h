/* The names by which clients reach a server that ends TLS itself. */
#pragma once

#include "policy/target.h"

/* After certificate_init(). Gives `api.domain` a port, and sets `api.address` to one that the
 * certificate is for. `reached` is where the server is reached from its own host. */
int https_settle_names(const struct target *reached, struct error *err);
