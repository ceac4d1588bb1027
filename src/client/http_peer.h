/* HTTP requests to a sandbox's envd or interpreter, either through its keeper or through the API.
 * Each request has a connection of its own. These calls block, and their answers are hostile. */
#pragma once

#include "base/json.h"
#include "base/paths.h"
#include "http/link.h"
#include "wire/protocol.h"

#define AUTO_HTTP_LINK(name) AUTO(http_link_done) struct http_link name = {.fd = -1}

struct http_peer {
    /* Returns a new connection. */
    int (*dial)(const struct http_peer *peer, enum service service, struct error *err);
    const struct home *home;
    const char *name; /* the session's, or the sandbox's id; NULL for the API's own routes */
    bool is_api;
    int remote_fd;        /* for a `dial` that goes through cloche-remote */
    const char *user;     /* in the sandbox, or NULL for its default */
    const char *headers;  /* whole lines for each request to a session, or NULL */
    int stop_fd;          /* a request fails with -ECANCELED once this hangs up; or -1 */
    int patience_ms;      /* for each wait, or -1 */
    uint64_t deadline_ms; /* for every request, or 0; past either of these it is -ETIMEDOUT */
};

/* They keep pointers to both arguments. */
struct http_peer http_peer_of_session(const struct home *home, const char *session);
struct http_peer http_peer_of_api(const struct home *home, const char *sandbox_id);

struct http_request {
    const char *method, *target;
    const char *type;   /* of the body; NULL if there is none */
    const char *labels; /* of the body, for the API; or NULL */
    enum service service;
};

/* For a monitor: returns a connection on which the head has been sent, and which the peer closes
 * after that one request. */
int http_peer_connect_once(const struct http_peer *peer, const struct http_request *request,
                           struct error *err);

/* Begins a request. Its body is then written to the link. */
int http_peer_begin(const struct http_peer *peer, const struct http_request *request,
                    struct http_link *link, struct error *err);
/* Ends it, and reads the head of the answer. A refusal becomes the error: -EREMOTEIO from a
 * session, and from the API -EINVAL, -ENOENT, -EEXIST, -ENOSYS or -EIO, by its status. */
int http_peer_finish(const struct http_peer *peer, struct http_link *link, struct error *err);
/* Both of those, for a body that is in memory. `body` may be NULL. */
int http_peer_ask(const struct http_peer *peer, const struct http_request *request,
                  const struct buffer *body, struct http_link *link, struct error *err);

/* Reads the rest of the answer. `ret` gets NULL if that is not JSON. */
int http_peer_read_json(const struct http_peer *peer, struct http_link *link, size_t limit,
                        json_t **ret, struct error *err);
/* A whole exchange in JSON. Releases `body`. That and `ret_answer` may be NULL. */
int http_peer_call(const struct http_peer *peer, const struct http_request *request, json_t *body,
                   json_t **ret_answer, struct error *err);

/* The error for an answer whose reading failed with `code`, or ended early. Unless the time was up
 * or the request was stopped, it is -ECONNABORTED. */
int http_peer_broke_off(const struct http_peer *peer, int code, struct error *err);
/* The error for a complaint that came from the peer. */
int http_peer_complains(const struct http_peer *peer, int code, const char *message,
                        struct error *err);

/* A path or query with `text` escaped in the middle of it. */
struct http_target {
    char text[4 * PATH_MAX];
};
struct http_target http_target(const char *before, const char *text, const char *after);
