/* The routes that list, with their filters and pages. */
#pragma once

#include "api/api.h"

int lists_sandboxes(struct client *client, struct error *err);
/* The older route: only running ones, and no pages. */
int lists_running(struct client *client, struct error *err);
int lists_ended(struct client *client, struct error *err);
int lists_snapshots(struct client *client, struct error *err);
