/* What a client can start sandboxes from: the templates that it sees, and their pools. */
#pragma once

#include "api/api.h"

int stock_list_templates(struct client *client, struct error *err);
int stock_list_pools(struct client *client, struct error *err);
