/* E2B's routes for stored secrets. No answer and no error holds a value. */
#pragma once

#include "api/api.h"

int secrets_create(struct client *client, struct error *err);
int secrets_list(struct client *client, struct error *err);
int secrets_get(struct client *client, struct error *err);
int secrets_update(struct client *client, struct error *err);
int secrets_delete(struct client *client, struct error *err);
