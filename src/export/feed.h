/* How the confined half of cloche-export reads the API. It cannot reach the API's socket, so the
 * first half connects for it, to one of two routes that change nothing. */
#pragma once

#include "base/paths.h"
#include "client/http_peer.h"

enum feed_route {
    FEED_EVENTS,
    FEED_APPROVALS,
    FEED_ROUTE_COUNT,
};

/* The first half: answers requests on `fd` until the other half has ended. */
void feed_serve(const struct home *home, int fd);

/* The confined half: takes the other end of that socket. */
void feed_attach(int fd);
/* Reads the head of the route's answer, and leaves its body in `link`. One thread at a time. */
int feed_open(enum feed_route route, struct http_link *link, struct error *err);
/* Passes on each line of the events, until their stream ends. */
void feed_read_events(struct http_link *link, void (*take)(const char *line, size_t len));
