/* Writing and reading of binary messages: little-endian integers and counted strings.
 *
 * Both directions fail stickily. Write or read a whole message, then check `failed` once.
 */
#pragma once

#include "base/util.h"

struct buffer {
    uint8_t *data;
    size_t len;
    size_t capacity;
    bool failed; /* an allocation failed, so the contents are incomplete */
};

#define AUTO_BUFFER AUTO(buffer_done)

void buffer_done(struct buffer *buf);
/* Returns room for `len` bytes past the end, or NULL. The caller adds what it used to `len`. */
uint8_t *buffer_reserve(struct buffer *buf, size_t len);
/* Removes the first `len` bytes. */
void buffer_consume(struct buffer *buf, size_t len);

void buffer_put(struct buffer *buf, const void *data, size_t len);
/* Appends text, and no NUL. */
void buffer_printf(struct buffer *buf, const char *format, ...) PRINTF_LIKE(2, 3);
/* The contents, with a NUL that does not count in `len`; or NULL after a failure. */
char *buffer_text(struct buffer *buf);
void buffer_put_u32(struct buffer *buf, uint32_t value);
void buffer_put_u64(struct buffer *buf, uint64_t value);
void buffer_put_str(struct buffer *buf, const char *text);
/* `list` ends with NULL. */
void buffer_put_list(struct buffer *buf, const char *const *list);

/* The one way to read untrusted bytes. After a failure every read gives 0, "" or NULL. */
struct cursor {
    const uint8_t *data;
    size_t len;
    size_t pos;
    bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t len)
{
    return (struct cursor){.data = data, .len = len};
}

static inline size_t cursor_left(const struct cursor *cur)
{
    return cur->len - cur->pos;
}

/* Whether the message was well formed and has been read to its end. */
static inline bool cursor_finished(const struct cursor *cur)
{
    return !cur->failed && cursor_left(cur) == 0;
}

const uint8_t *cursor_take(struct cursor *cur, size_t len);
uint32_t cursor_u32(struct cursor *cur);
uint64_t cursor_u64(struct cursor *cur);
/* A number of one to four bytes, as others' formats have them. */
uint32_t cursor_big_endian(struct cursor *cur, size_t width);
/* Points into the message. A string with a NUL inside it is a failure. */
const char *cursor_str(struct cursor *cur);
/* Returns an array that ends with NULL and that the caller frees. It points into the message. */
const char **cursor_list(struct cursor *cur);
