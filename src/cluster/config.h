/* The file that --cluster names. docs/cluster.md has its keys. */
#pragma once

#include "base/json.h"
#include "net/endpoint.h"

/* It lasts as long as the process. */
struct cluster {
    json_t *json;
    const char *url;       /* by which clients reach the gateways */
    struct endpoint front; /* the same, taken apart */
    struct tls_files own, public;
    struct endpoint store;
    const char *region, *key_id, *secret, *session_token;
    const json_t *key_command; /* which takes the place of those three, or NULL */
};

enum cluster_role {
    CLUSTER_NODE,
    CLUSTER_GATEWAY, /* which has no access to the store */
    CLUSTER_TOOL,    /* which has nothing else */
};

int cluster_load(const char *path, enum cluster_role role, struct cluster *cluster,
                 struct error *err);
