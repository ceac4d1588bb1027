/* Requests to the running server's API, over its Unix socket, as the operator. */
#pragma once

#include "base/json.h"
#include "http/link.h"

#include <limits.h>

#define AUTO_API_LINK(name) AUTO(http_link_done) struct http_link name = {.fd = -1}

struct api_request {
    const char *method, *path;
    const char *sandbox; /* to ask its envd, or NULL */
    const char *user;    /* inside it, or NULL */
    const char *type;    /* of the body; NULL if there is none */
    const char *labels;  /* of the body, or NULL */
};

/* Connects and begins a request. Its body is then written to the link. */
int api_begin(struct http_link *link, const struct api_request *request, struct error *err);
/* Ends it, and reads the head of the answer. One that is no success gives its message as the error.
 */
int api_finish(struct http_link *link, struct error *err);
/* Then its body. `ret` gets NULL if that is not JSON. */
int api_read_json(struct http_link *link, json_t **ret, struct error *err);

/* A whole exchange in JSON. Releases `body`. That and `ret_answer` may be NULL. */
int api_call(const struct api_request *request, json_t *body, json_t **ret_answer,
             struct error *err);

/* A path or query with `text` escaped in the middle of it. */
struct api_path {
    char text[4 * PATH_MAX];
};
struct api_path api_path(const char *before, const char *text, const char *after);
