/* What the parts of cloche-api share: its settings, and one client's connection. docs/api.md has
 * the routes. A handler fails with an errno, which picks the HTTP status. */
#pragma once

#include "audit/task.h"
#include "client/limits.h"
#include "http/link.h"
#include "net/destination.h"
#include "wire/node.h"

#include <stdatomic.h>

#define OWNER_MAX 63

struct api {
    struct home home;
    const char *engine;
    const char *domain;
    const char *default_policy; /* for a sandbox that asks for no network */
    bool ports_are_private;     /* for one that does not say */
    struct limit_bounds bounds;
    uint64_t max_sandboxes;
    uint64_t min_free_bytes;
    char address[64]; /* for clients on this host; empty if there is only the Unix socket */
    unsigned port;
    const json_t *registries;      /* from which keys may build */
    const struct cluster *cluster; /* NULL unless this is a node */
    char node[NODE_NAME_DIGITS + 1];
    atomic_bool is_draining;
};

/* Set before the first thread starts. */
extern struct api api;

struct client {
    struct http_link link;
    bool is_operator; /* it came through the Unix socket */

    /* Of the present request to the control plane. */
    char owner[OWNER_MAX + 1];
    bool sees_all;
    bool is_approver; /* its key decides approvals, and does nothing else */
    char id[128];     /* from its path */
    char second_id[128];
    json_t *body;

    /* The latest connection into a sandbox, kept for the next request. */
    struct http_link guest;
    char guest_key[64];    /* its session, its service and a visitor's port */
    unsigned guest_labels; /* that this connection knows it to have */
};

typedef int (*handler_fn)(struct client *client, struct error *err);
