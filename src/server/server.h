/* `cloche serve`: keeps the pools full, and hands their sandboxes to clients. */
#pragma once

#include "server/pool.h"

/* Serves until SIGTERM, SIGINT or SIGHUP. Fails if this state folder has a server already. */
int server_run(struct pools *pools, const json_t *api_settings, struct error *err);
