/* What the parts of cloche-proxy share: the sandbox's settings, and one connection's state. Each
 * connection has a thread of its own. */
#pragma once

#include "egress/labels_page.h"
#include "egress/proxy_protocol.h"
#include "egress/secrets_link.h"
#include "egress/upstream.h"
#include "net/peer.h"
#include "policy/decide.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#define KEEPER_FD STDIN_FILENO

struct proxy {
    struct grant grant;
    struct upstreams upstreams;
    uint32_t api_port; /* or 0 */
    bool is_audited;
    struct labels_page labels_page;
    struct tls *tls; /* NULL if no connection needs to be read */
    sem_t free_connections;
    struct secrets_link secrets;
};

struct connection {
    struct proxy *proxy;
    uint32_t id;
    struct target target;
    struct peer guest, server;
    bool is_approved;                 /* by a person, since no rule allows it */
    bool is_accepted;                 /* the guest has been told that it is open */
    bool by_request;                  /* the policy must see each HTTP request */
    bool cleared;                     /* for private data, and so it outlasts a seal */
    unsigned labels;                  /* what the server's first byte gives the sandbox */
    bool has_sealed;                  /* that is what sealed it */
    bool is_cut;                      /* by the proxy, so neither end may take it for finished */
    bool is_refused;                  /* the guest has a whole answer from the proxy itself */
    bool is_turned_away;              /* and the keeper has been told why */
    bool delivered;                   /* the keeper has been told so */
    time_t resumable_until;           /* how long the server's TLS tickets may be used, or 0 */
    const struct upstream *forwarder; /* `server` is the host's proxy, and takes whole URLs */
};

/* Of the sandbox's policy and the ceiling, the lower. */
uint64_t proxy_max_connections(const struct proxy *proxy);

/* Does nothing if the connection has been accepted already. */
void connection_give_verdict(struct connection *connection, bool accepted);
void connection_note_delivery(struct connection *connection);
void connection_report(const struct connection *connection, const struct decision *denial);
/* `request` is NULL for the connection itself. */
void connection_report_allowed(const struct connection *connection,
                               const struct http_request_line *request);

struct grant connection_grant(const struct connection *connection);
/* Allowed unless the sandbox is sealed, and the target not cleared. */
struct decision connection_check_labels(const struct connection *connection);
/* Allowed while the sandbox is within its cap on bytes. */
struct decision connection_check_transfer(const struct connection *connection);

/* Waits until something has been read or written. An end is read only while there is room for what
 * it sends. Returns false at the deadline, at the cap on bytes, when labels close it, or if nothing
 * can ever move. */
bool connection_pump(struct connection *connection, uint64_t deadline_ms);

/* As connection_pump() with no deadline, but it also returns true at `alarm_ms`. */
bool connection_pump_until(struct connection *connection, uint64_t alarm_ms);

/* Moves `server.in` to `guest.out`, all but a few bytes. Returns false to cut the connection. */
typedef bool (*connection_filter_fn)(void *context);
/* Passes bytes both ways until the connection is over. `filter` may be NULL. */
void connection_relay(struct connection *connection, connection_filter_fn filter, void *context);

/* Sends what is queued for the guest, and ends in a way that does not lose it: as the server did,
 * or with a reset if the proxy has cut the connection. */
void connection_finish(struct connection *connection);

/* Reports a denial, and queues an HTTP response that explains it. */
void connection_refuse(struct connection *connection, unsigned status,
                       const struct decision *denial);
