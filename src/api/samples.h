/* The samples of api/usage.h, as E2B's metrics. */
#pragma once

#include "api/api.h"

int samples_get(struct client *client, struct error *err);
/* The latest of each running sandbox that the query names. */
int samples_get_latest(struct client *client, struct error *err);
