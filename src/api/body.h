/* Reads a control request's body, which is a JSON object. */
#pragma once

#include "api/spool.h"
#include "http/link.h"

/* An empty body is an empty object. */
int body_read(struct http_link *link, json_t **ret_object, struct error *err);

/* A body that may have a command's input and files. Those strings are decoded into spools as they
 * arrive, so memory holds only the rest:
 *
 *     {"stdin": HERE, "stdin_base64": HERE, "files": [{"content": HERE, "content_base64": HERE}]}
 */
struct long_body {
    json_t *object;
    struct spool input, files;
};

#define AUTO_LONG_BODY(name) \
    AUTO(long_body_done) struct long_body name = {NULL, SPOOL_EMPTY, SPOOL_EMPTY}

/* `rest_limit` bounds all else. */
int long_body_read(struct long_body *body, struct http_link *link, size_t rest_limit,
                   struct error *err);
void long_body_done(struct long_body *body);

/* Where the bytes are that one of those strings had. NULL has none. */
struct extent long_body_extent(const json_t *string);
