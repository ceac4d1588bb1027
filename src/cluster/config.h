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
    const char *secrets_key; /* a file, or NULL; see cluster/secrets_key.h */
    int store_fd;            /* a socket to cloche-s3, for cluster/s3.h */

    /* Only cloche-s3 has the rest. */
    struct endpoint store;
    const char *region, *key_id, *secret, *session_token;
    const json_t *key_command; /* which takes the place of those three, or NULL */
};

enum cluster_role {
    CLUSTER_NODE,
    CLUSTER_GATEWAY,
    CLUSTER_STORE, /* cloche-s3: only it takes the store's keys, and it takes nothing else */
};

int cluster_load(const char *path, enum cluster_role role, struct cluster *cluster,
                 struct error *err);

/* What a node's API may know of the file: the URL and the certificates' paths, but not the store's
 * keys. */
int cluster_describe(const char *path, json_t **ret_json, struct error *err);
/* The API's view of the cluster, from that description and its socket to cloche-s3. */
int cluster_adopt(json_t *json, int store_fd, struct cluster *cluster, struct error *err);
