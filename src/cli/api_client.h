/* Requests to the running server's own routes, over its Unix socket, as the operator. */
#pragma once

#include "client/http_peer.h"

/* A whole exchange in JSON. Releases `body`. That and `ret_answer` may be NULL. */
int api_call(const char *method, const char *target, json_t *body, json_t **ret_answer,
             struct error *err);
/* Appends every page of a list to the array `all`. */
int api_list(const char *path, json_t *all, struct error *err);
