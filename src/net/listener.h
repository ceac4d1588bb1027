/* Taking HTTP connections, each on a thread of its own. The API and the gateway share this. */
#pragma once

#include "http/link.h"
#include "net/tls.h"
#include "policy/target.h"

struct listener {
    int fd;
    SSL_CTX *tls;          /* or NULL */
    const char *peer_name; /* that a client must prove, or NULL */
    void (*serve)(int fd); /* takes it */
};

/* `text` is ADDRESS:PORT. Returns the socket. `bound` gets the port that was chosen for 0. */
int listener_open(const char *text, struct target *bound, struct error *err);
/* When its `fd` is ready, and after connections_init(). It must outlast its connections. */
void listener_admit(const struct listener *listener);

/* Has `handle` answer each request on `link`, or refuses it with the error. `note` may be NULL. */
void listener_serve_requests(struct http_link *link, int fd,
                             int (*handle)(void *context, struct error *err), void *context,
                             void (*note)(const struct http_head *request, unsigned status,
                                          const char *problem));

/* The HTTP status for a handler's failure. -EINPROGRESS means that the work may have been done. It
 * gives 500, which no SDK repeats, with "Should-Retry: false". */
unsigned listener_status(int code);

/* Answers 405, and returns the failure for the handler to return. `allowed` is like "GET, POST". */
int listener_refuse_method(struct http_link *link, const char *allowed, struct error *err);
