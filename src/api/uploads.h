/* The files of an E2B build's COPY steps. The SDK names each archive by a hash, asks where to send
 * it, and sends it there with no key. They are kept among the builds' cache, unread. */
#pragma once

#include "api/api.h"

void uploads_path(const struct client *client, const char *hash, char path[PATH_MAX]);

int uploads_offer(struct client *client, struct error *err);
int uploads_receive(struct client *client, struct error *err);
