/* Keeps secrets out of what a server sends back, by overwriting them. Lengths do not change, and no
 * byte changes unless it is part of a whole secret. */
#pragma once

#include "base/buffer.h"

/* Whether bytes wait depends on no more of a secret than this many at its start. If it depended on
 * the rest, a guest that can make a server echo its guesses could learn it byte by byte. */
#define MASK_LEAD_BYTES 4

struct mask {
    struct buffer secrets, patterns; /* each ends with a NUL */
    size_t longest;
    bool has_odd_bytes; /* a pattern has one that keys seldom have, such as a space or a quote */
    bool has_overwritten;
};

void mask_done(struct mask *mask);

/* As it is, and as base64, a URL and JSON would spell it. It has no control character. Fails if
 * there are too many. It costs little to add a secret again. */
bool mask_add(struct mask *mask, const char *secret);

/* For bytes that are whole in themselves. Fails for want of memory. */
bool mask_whole(struct mask *mask, void *data, size_t len);

/* For bytes that come in pieces. A secret whose start has gone on still has its rest masked. */
struct mask_stream {
    struct buffer plain, masked; /* the same bytes, before and after */
    size_t gone;                 /* those at the front have gone on, and are kept for matching */
};

/* Which of a stream's last bytes wait for what follows. */
enum mask_hold {
    MASK_HOLD_DOUBTFUL, /* all that could begin a secret */
    MASK_HOLD_LIKELY,   /* only those that begin with a secret's first MASK_LEAD_BYTES */
    MASK_HOLD_NOTHING,
};

void mask_stream_done(struct mask_stream *stream);
/* Fails for want of memory. */
bool mask_stream_put(struct mask_stream *stream, struct mask *mask, const void *data, size_t len);
/* The bytes that may go on now. They are valid until the next put. */
struct cursor mask_stream_take(struct mask_stream *stream, const struct mask *mask,
                               enum mask_hold hold);

static inline size_t mask_stream_held(const struct mask_stream *stream)
{
    return stream->masked.len - stream->gone;
}
