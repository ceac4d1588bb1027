/* The files of an E2B build's COPY steps. The SDK names each archive by a hash, asks where to send
 * it, and sends it there with no key. They are kept among the builds' cache, unread. */
#pragma once

#include "api/api.h"

/* The name under which the monitor keeps this owner's upload. */
struct digest_hex uploads_name(const struct client *client, const char *hash);

int uploads_offer(struct client *client, struct error *err);
int uploads_receive(struct client *client, struct error *err);
