/* Snapshots, from which sandboxes are created or rolled back. They outlive their sandbox. */
#pragma once

#include "api/api.h"

/* The record of the client's snapshot, or NULL. */
json_t *snapshots_find(const struct client *client, const char *name);

int snapshots_create(struct client *client, struct error *err);
int snapshots_delete(struct client *client, struct error *err);
int snapshots_roll_back(struct client *client, struct error *err);
