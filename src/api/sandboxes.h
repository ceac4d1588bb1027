/* The routes that act on one sandbox. */
#pragma once

#include "api/api.h"

int sandboxes_create(struct client *client, struct error *err);
int sandboxes_get(struct client *client, struct error *err);
int sandboxes_kill(struct client *client, struct error *err);
int sandboxes_connect(struct client *client, struct error *err);
int sandboxes_pause(struct client *client, struct error *err);
int sandboxes_fork(struct client *client, struct error *err);
int sandboxes_set_timeout(struct client *client, struct error *err);
int sandboxes_set_retention(struct client *client, struct error *err);
int sandboxes_set_network(struct client *client, struct error *err);
int sandboxes_get_denials(struct client *client, struct error *err);
int sandboxes_get_labels(struct client *client, struct error *err);
int sandboxes_add_labels(struct client *client, struct error *err);
