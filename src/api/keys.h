/* API keys. Only their hashes are kept. Each belongs to an owner, who has the sandboxes and the
 * quota. */
#pragma once

#include "api/api.h"

/* Sets the client's owner from X-API-Key. The operator needs none, and then sees every sandbox. */
int keys_authenticate(struct client *client, struct error *err);

int keys_create(struct client *client, struct error *err);
int keys_list(struct client *client, struct error *err);
int keys_revoke(struct client *client, struct error *err);
