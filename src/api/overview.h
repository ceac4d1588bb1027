/* What each sandbox is, uses and does, for the console and `cloche ls`. None of these wakes a
 * sandbox, or waits for one that is being changed. */
#pragma once

#include "api/api.h"

int overview_list(struct client *client, struct error *err);
int overview_get(struct client *client, struct error *err);
int overview_get_usage(struct client *client, struct error *err);
