/* What the parts of cloche-api share: its settings, and one client's connection. docs/api.md has
 * the routes. A handler fails with an errno, which picks the HTTP status. */
#pragma once

#include "audit/task.h"
#include "http/link.h"
#include "policy/target.h"
#include "state/hold.h"
#include "state/idleness.h"
#include "state/storage.h"

struct api {
    const char *engine;
    const char *domain;
    const char *default_policy; /* for a sandbox that asks for no network */
    bool ports_are_private;     /* for one that does not say */
    bool asks_unlisted;         /* likewise */
    struct limit_bounds bounds;
    /* For clients on this host; empty if there is only the Unix socket. */
    char address[sizeof(struct target_text)];
    unsigned port;
    const json_t *registries; /* from which keys may build */
    bool is_secure;           /* its TCP clients use HTTPS, to it or to a gateway */
    bool is_behind_gateways;  /* it is a cluster's node, and clients reach it only through those */
};

/* Set before the first thread starts. */
extern struct api api;

static inline const char *api_scheme(void)
{
    return api.is_secure ? "https" : "http";
}

#define PASS_NAME_BYTES 96

/* What has let a request in. It is empty for the operator. */
struct credential {
    struct digest_hex key;      /* the hash of its key, or of the key that made its session */
    char pass[PASS_NAME_BYTES]; /* the name of its session in the console */
    int64_t expires_ms;         /* or 0 */
};

static inline bool credentials_equal(const struct credential *a, const struct credential *b)
{
    return str_equal(a->key.text, b->key.text) && str_equal(a->pass, b->pass);
}

struct client {
    struct http_link link;
    bool is_operator; /* it came through the Unix socket */

    /* Of the present request to the control plane. */
    char owner[OWNER_MAX + 1];
    bool sees_all;
    bool may_act;       /* on sandboxes, which an approver may not */
    bool may_approve;   /* which an agent may not */
    bool is_at_console; /* it came by the console's name, where only a session counts */
    struct credential credential;
    char id[TEMPLATE_REFERENCE_MAX + 2]; /* from its path */
    char second_id[TEMPLATE_REFERENCE_MAX + 2];
    json_t *body;
    struct use *use; /* of a sandbox, which stays awake until the request has ended */

    /* The latest connection into a sandbox, kept for the next request. */
    struct http_link guest;
    char guest_key[64];    /* its session, its service and a visitor's port */
    unsigned guest_labels; /* that this connection knows it to have */
};

typedef int (*handler_fn)(struct client *client, struct error *err);

/* Whose things it may see: NULL for all. */
const char *client_scope(const struct client *client);
/* Holds the sandbox in the request's path, if the client may see it. Unless the request is to kill
 * it, this finishes what was left undone: a change of its network, or its waking after a drain. It
 * may be hibernated. */
int client_hold_record(const struct client *client, struct hold *hold, struct error *err);
/* The same for a request that needs its session, and so wakes it and keeps it awake. */
int client_hold(const struct client *client, struct hold *hold, struct error *err);
/* Copies its record, and lets go of it. -EBUSY if it is paused. */
int client_find_running(const struct client *client, struct record *record, struct error *err);
/* Sends a response, takes `body`, which may be NULL, and returns 0 for the handler to return. */
int client_answer(struct client *client, unsigned status, json_t *body);
