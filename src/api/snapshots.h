/* Snapshots, from which sandboxes are created or rolled back. They outlive their sandbox. */
#pragma once

#include "api/api.h"

/* `ret_snapshot` is NULL if the client has none of that name. Its files stay while `ret_fd` is
 * open.
 */
int snapshots_hold(const struct client *client, const char *name, json_t **ret_snapshot,
                   int *ret_fd, struct error *err);

/* Fails if one of the client's has this name. */
int snapshots_check_free(const struct client *client, const char *name, struct error *err);

int snapshots_create(struct client *client, struct error *err);
int snapshots_delete(struct client *client, struct error *err);
int snapshots_roll_back(struct client *client, struct error *err);
