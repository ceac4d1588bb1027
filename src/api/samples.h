/* A sandbox's metrics. Each request takes a sample, and gets those that earlier ones took too. */
#pragma once

#include "api/api.h"

int samples_get(struct client *client, struct error *err);
