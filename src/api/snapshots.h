/* Snapshots, from which sandboxes are created or rolled back. They outlive their sandbox. */
#pragma once

#include "api/api.h"

/* Gives RECORD_NONE if the client has none of that name. Its files stay while `ret_fd` is open. */
int snapshots_hold(const struct client *client, const char *name, struct record *snapshot,
                   int *ret_fd, struct error *err);

int snapshots_create(struct client *client, struct error *err);
int snapshots_delete(struct client *client, struct error *err);
int snapshots_roll_back(struct client *client, struct error *err);
