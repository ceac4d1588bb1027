/* `cloche serve`: keeps the pools full, and hands their sandboxes to clients. */
#pragma once

#include "server/api_spawn.h"
#include "server/pool.h"

/* Serves until SIGTERM, SIGINT or SIGHUP. Fails if this state folder has a server already. */
int server_run(struct pools *pools, const struct api_order *order, struct error *err);
