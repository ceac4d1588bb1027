/* The messages of a Connect stream: a flag byte, a big-endian length, and JSON. */
#pragma once

#include "http/link.h"

#define FRAME_TYPE "application/connect+json"
#define FRAME_LAST 2 /* the flag of the one that ends a response */
#define FRAME_MAX_BYTES (32 * MIB)

/* Releases `message`. */
void frame_put(struct buffer *out, uint8_t flags, json_t *message);

/* Returns 1 with a message, or 0 at the end of the body. `pending` holds bytes from call to call.
 */
int frame_read(struct http_link *link, struct buffer *pending, uint8_t *ret_flags,
               json_t **ret_message);
