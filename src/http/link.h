/* One HTTP/1 connection, for a thread that can block on it: as a server, or as a client.
 *
 * Reading fails with -ECONNRESET if the peer has gone, -EBADMSG if it is not HTTP, -ETIMEDOUT, or
 * -ECANCELED if `watched_fd` has hung up. Writing fails stickily, in `failed`.
 */
#pragma once

#include "http/reader.h"

#include <jansson.h>

struct http_link {
    int fd;
    int watched_fd;       /* or -1 */
    int timeout_ms;       /* of each wait, or -1 */
    uint64_t deadline_ms; /* for all reading and waiting, or 0 */
    struct http_reader reader;
    struct buffer in;
    size_t used;                /* of `in` */
    struct buffer out;          /* goes with the next write */
    const char *common_headers; /* whole lines for any answer to the latest request, or NULL */
    bool in_body;               /* the latest message has not been read to its end */
    bool owes_continue;
    bool answered;
    bool chunking; /* what is being sent */
    bool failed;
};

/* Takes `fd`. Needs http_link_done() whatever it returns. */
bool http_link_init(struct http_link *link, int fd, enum http_kind kind);
void http_link_done(struct http_link *link);

int http_link_read_head(struct http_link *link);
/* Returns 1 with a part of the body, which lasts until the next read, or 0 at its end. */
int http_link_read(struct http_link *link, struct cursor *ret_part);
/* -EFBIG past `limit`. */
int http_link_read_all(struct http_link *link, struct buffer *body, size_t limit);

/* Sends `out`, and then these bytes, framed if `chunking`. Returns whether all has gone so far. */
bool http_link_write(struct http_link *link, const void *data, size_t len);
/* Ends a chunked body, and sends `out`. */
bool http_link_end(struct http_link *link);

/* Queues a response's head. `length` is -1 for a chunked body. `headers` is whole lines, or "". */
void http_link_begin(struct http_link *link, unsigned status, const char *type, int64_t length,
                     const char *headers);
/* Sends a whole response, and releases `json`, which is NULL for no body. */
void http_link_answer(struct http_link *link, unsigned status, json_t *json, const char *headers);
/* The error that E2B's SDKs expect. */
void http_link_refuse(struct http_link *link, unsigned status, const char *message);
void http_link_refuse_with(struct http_link *link, unsigned status, const char *message,
                           const char *headers);

/* After a response: whether another request can follow. */
bool http_link_can_go_on(struct http_link *link);
/* Whether the peer has closed, or has sent something more. Does not block. */
bool http_link_is_stirred(const struct http_link *link);

/* A parameter of the target's query, decoded, or NULL. The caller frees it. */
char *http_query(const char *target, const char *name);
/* Whether the target's path is exactly this. */
bool http_path_is(const char *target, const char *path);
