/* The routes that list, with their filters and pages. */
#pragma once

#include "api/api.h"

int lists_sandboxes(struct client *client, struct error *err);
/* The older route: only running ones, and no pages. */
int lists_running(struct client *client, struct error *err);
int lists_ended(struct client *client, struct error *err);
int lists_snapshots(struct client *client, struct error *err);

/* How many items a page is to have, by the request's query. */
int lists_read_limit(const char *target, uint64_t *ret_limit, struct error *err);
