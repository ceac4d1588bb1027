/* The events of all the nodes, as one stream. It goes on while nodes come and go. */
#pragma once

#include "gateway/client.h"

int merge_events(struct client *client, struct error *err);
