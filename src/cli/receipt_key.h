/* The key that verifies the receipts of the installation in use: this host's, or the server's. */
#pragma once

#include "audit/signing.h"

/* The server's leaves this process confined, as api_call() does. This host's is made first, if it
 * `creates` one. */
int receipt_key_find(bool creates, struct public_key *ret, struct error *err);
