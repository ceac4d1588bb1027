/* Carries one request to a guest and its response back. Both are written out afresh, and stream. */
#pragma once

#include "http/link.h"

/* The request's head has been read. Returns false if there was no response. `guest` is closed
 * unless it can take another request. A client that goes away closes it, which is how the guest
 * hears. */
bool forward(struct http_link *client, struct http_link *guest);
