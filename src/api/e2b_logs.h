/* A sandbox's log, in the two forms that E2B's routes have. */
#pragma once

#include "api/api.h"

int e2b_logs_get(struct client *client, struct error *err);
int e2b_logs_get_v2(struct client *client, struct error *err);
