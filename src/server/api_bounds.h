/* The operator's choices that the API's monitor holds it to. */
#pragma once

#include "client/limits.h"
#include "cluster/store_spawn.h"
#include "server/https_options.h"

struct api_bounds {
    const struct tier *tier;  /* for builds */
    const char *build_policy; /* JSON */
    const json_t *registries; /* from which keys may build */
    struct limits most;
    const struct store *store; /* NULL unless this is a node */
    struct https_options https;
};
