/* A running sandbox's files, for a client that has no access token, such as the console. */
#pragma once

#include "api/api.h"

int file_routes_list(struct client *client, struct error *err);
/* Gives a signed URL, so that the contents never come from the console's origin. */
int file_routes_link(struct client *client, struct error *err);
