/* A running sandbox's files, for a client that has no access token, such as the console. */
#pragma once

#include "api/api.h"

int folders_list(struct client *client, struct error *err);
/* Gives a signed URL, so that the contents never come from the console's origin. */
int folders_link_file(struct client *client, struct error *err);
