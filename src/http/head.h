/* The head of an HTTP/1 request or response, taken apart and put together again. */
#pragma once

#include "base/buffer.h"

#define HTTP_MAX_HEAD_BYTES (64 * KIB)
#define HTTP_MAX_HEADERS 200

struct http_header {
    char *name;
    char *value;
};

/* It owns its strings, none of which holds a line break. */
struct http_head {
    const char *method; /* NULL in a response */
    unsigned status;
    char *text; /* a request's target, or a response's reason */
    bool is_1_0;
    bool keep_alive;
    bool chunked;
    uint64_t length; /* from Content-Length, or 0 */
    struct http_header headers[HTTP_MAX_HEADERS];
    size_t count;
};

#define EACH_HEADER(header, head)                                                               \
    for (__auto_type(header) = &(head)->headers[0]; (header) < (head)->headers + (head)->count; \
         (header)++)

void http_head_done(struct http_head *head);

/* Names match in any case. The first such header's value, or NULL. */
const char *http_get(const struct http_head *head, const char *name);
size_t http_count(const struct http_head *head, const char *name);
/* Whether the header is there with this value, in any case. */
bool http_is(const struct http_head *head, const char *name, const char *value);

/* These copy their arguments. They fail on text that a header cannot hold, and on a full head. */
bool http_add(struct http_head *head, const char *name, const char *value);
bool http_set(struct http_head *head, const char *name, const char *value);
void http_remove(struct http_head *head, const char *name);

void http_put_head(struct buffer *out, const struct http_head *head);
/* Part of the body, framed as `head` says; and then its end. */
void http_put_body(struct buffer *out, const struct http_head *head, const void *data, size_t len);
void http_put_end(struct buffer *out, const struct http_head *head);
