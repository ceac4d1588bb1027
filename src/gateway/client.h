/* One client's connection to a gateway, and the connections to nodes that serve it. */
#pragma once

#include "gateway/fleet.h"

#define CLIENT_LINKS 4 /* kept from one request to the next */

struct node_link {
    struct http_link link; /* first, so that each leads to the other */
    struct node_address address;
};

struct client {
    struct http_link link;
    struct buffer body; /* of the present request, if it `can_repeat` */
    bool can_repeat;
    /* Whose share of the connections it counts against: its sandbox's owner's, or else its key's.
     */
    char party[80];
    bool is_visitor;
    struct node_link nodes[CLIENT_LINKS];
    size_t turn;
};

void client_init(struct client *client);
void client_done(struct client *client);

/* As node_request_ask(), for as long as the node lives. */
int client_ask(struct client *client, const struct node_address *node, const char *target,
               const char *headers, json_t **ret_answer, struct error *err);

/* Sends the request. `ret_link` then has the response's head. -EHOSTDOWN if none of it went, and
 * if the node may have acted on it, -ECOMM where a repeat does no harm, or else -EINPROGRESS. */
int client_send(struct client *client, const struct node_address *node, struct http_link **ret_link,
                struct error *err);
/* Passes that response on to the client. */
void client_relay(struct client *client, struct http_link *link);
/* Or reads it as JSON, of which `ret_json` may get NULL. */
int client_read(struct http_link *link, json_t **ret_json, struct error *err);
