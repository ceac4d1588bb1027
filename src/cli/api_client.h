/* Requests to a server's own routes: over its Unix socket, as the operator, or if remote_is_on(),
 * at $CLOCHE_URL with a key.
 *
 * The answers hold guests' and clients' bytes, and the socket or the key gives many rights.
 * So a command is confined before its first request. A monitor then connects for it, and writes the
 * head of each request itself.
 */
#pragma once

#include "client/http_peer.h"
#include "client/remote_server.h"
#include "jail/privilege.h"

/* A route is a method, a space and a path. It allows any query, and if it ends in a slash, any path
 * that begins so. A list of them ends with NULL. */
#define API_ROUTES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Forks the monitor, and gives up all but `confinement`. From then on, requests to the API are
 * limited to `routes`, and go to the sandbox that `peer` names, if any. Its `home` is not used. */
int api_confine(const struct http_peer *peer, const char *const *routes,
                const struct privilege_spec *confinement, struct error *err);
/* The same, for a command that will use only the functions below. */
int api_limit_to(const char *const *routes, struct error *err);

/* A whole exchange in JSON. Releases `body`. That and `ret_answer` may be NULL. A process that is
 * not yet confined is first limited to this one route. */
int api_call(const char *method, const char *target, json_t *body, json_t **ret_answer,
             struct error *err);
/* Appends every page of a list to the array `all`. Call api_limit_to() first. */
int api_list(const char *path, json_t *all, struct error *err);

/* A GET, which limits the process as api_call() does. Appends the answer's bytes to `body`. */
int api_fetch(const char *target, struct buffer *body, struct error *err);

/* `line` has a NUL in place of its line break. A failure ends the stream, and is returned. */
typedef int (*api_line_fn)(void *context, const char *line, size_t len, struct error *err);
/* The same, for an answer of lines that may go on for ever. Empty ones are left out. */
int api_stream(const char *target, api_line_fn on_line, void *context, struct error *err);

/* Waits for the processes that these functions have started. */
void api_end(void);
