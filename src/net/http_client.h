/* Whole requests to the operator's other servers, by libcurl, over connections that stay open. */
#pragma once

#include "net/endpoint.h"

#include <pthread.h>

#define HTTP_CLIENT_MAX_IDLE 32

/* Any thread may use it. It lasts as long as the process. */
struct http_client {
    const struct endpoint *server;
    pthread_mutex_t lock;
    /* libcurl's handles, each with its connection. libcurl cannot share one cache of connections
     * between threads. */
    void *idle[HTTP_CLIENT_MAX_IDLE];
    size_t idle_count;
};

struct http_call {
    const struct buffer *body; /* or NULL */
    unsigned silence_s;        /* after which it is given up, or 0 */
    unsigned total_s;          /* the same for the whole call */
    size_t answer_max_bytes;

    struct buffer *answer; /* is replaced */
    unsigned status;
    char etag[128];
    unsigned retry_after_s; /* or 0 */
    /* Goes up each time that the request leaves. libcurl sends it again by itself if a kept
     * connection closes without an answer, and the server may have acted on both. */
    unsigned times_sent;
};

/* While the process has one thread. A secure `server` must have its `tls`, whose authorities are
 * the only ones trusted. */
int http_client_init(struct http_client *client, const struct endpoint *server, struct error *err);

/* Blocks. `request` has the method, the whole target and the headers. Any status is a success. It
 * follows no redirect and uses no proxy. These come after a connection was made: -EFBIG for too
 * large an answer, -ETIME for silence, and -ECONNABORTED for an answer that broke off. */
int http_client_call(struct http_client *client, const struct http_head *request,
                     struct http_call *call, struct error *err);
