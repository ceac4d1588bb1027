/* The messages of a Connect stream: a flag byte, a big-endian length, and JSON. */
#pragma once

#include "http/link.h"

#define FRAME_TYPE "application/connect+json"
#define FRAME_LAST 2 /* the flag of the one that ends a response */
/* Ours, for a client that asks for "raw" output: the frame holds a command's bytes, and no JSON. */
#define FRAME_STDOUT 0x40
#define FRAME_STDERR 0x80
#define FRAME_RAW (FRAME_STDOUT | FRAME_STDERR)
#define FRAME_HEAD_BYTES 5
#define FRAME_MAX_BYTES (32 * MIB)

/* Releases `message`. */
void frame_put(struct buffer *out, uint8_t flags, json_t *message);
/* Begins a frame. The caller appends its `len` bytes, for which this makes room. */
void frame_put_head(struct buffer *out, uint8_t flags, size_t len);

/* Returns 1 with a message, or 0 at the end of the body. `pending` holds bytes from call to call.
 */
int frame_read(struct http_link *link, struct buffer *pending, uint8_t *ret_flags,
               json_t **ret_message);
/* The same without parsing. The frame stays at the front of `pending` until frame_drop(). */
int frame_peek(struct http_link *link, struct buffer *pending, uint8_t *ret_flags,
               struct cursor *ret_payload);
void frame_drop(struct buffer *pending, struct cursor payload);
