#include "egress/mask.h"

#include "base/encoding.h"

#include <ctype.h>

#define PATTERNS_MAX_BYTES (512 * KIB)

#define EACH_TEXT(text, list)                             \
    for (const char *(text) = (const char *)(list)->data; \
         (text) && (text) < (const char *)(list)->data + (list)->len; (text) += strlen(text) + 1)

void mask_done(struct mask *mask)
{
    buffer_done(&mask->secrets);
    buffer_done(&mask->patterns);
}

/* Returns whether it was new. */
static bool add_text(struct buffer *list, const void *text, size_t len)
{
    EACH_TEXT(known, list)
    {
        if (strlen(known) == len && memcmp(known, text, len) == 0)
            return false;
    }
    buffer_printf(list, "%.*s%c", (int)len, (const char *)text, '\0');
    return true;
}

static bool is_usual_in_keys(uint8_t byte)
{
    return isalnum(byte) || (byte && strchr("-_.~+/=%\\", byte));
}

static void add_pattern(struct mask *mask, const struct buffer *text, size_t from, size_t to)
{
    mask->patterns.failed |= text->failed;
    if (text->failed || to <= from || !add_text(&mask->patterns, text->data + from, to - from))
        return;
    mask->longest = MAX(mask->longest, to - from);
    for (size_t i = from; i < to; i++)
        mask->has_odd_bytes |= !is_usual_in_keys(text->data[i]);
}

/* Only the digits that depend on nothing but the secret, when `offset` bytes come before it. */
static void add_base64(struct mask *mask, const char *secret, size_t offset)
{
    AUTO_BUFFER struct buffer plain = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    buffer_printf(&plain, "%*s%s", (int)offset, "", secret);
    base64_put(&encoded, plain.data, plain.len);
    encoded.failed |= plain.failed;
    add_pattern(mask, &encoded, howmany(8 * offset, 6), 8 * plain.len / 6);
}

static void add_escaped(struct mask *mask, const char *secret, const char *special)
{
    AUTO_BUFFER struct buffer text = {0};

    for (; *secret; secret++) {
        buffer_put(&text, "\\", strchr(special, *secret) != NULL);
        buffer_put(&text, secret, 1);
    }
    add_pattern(mask, &text, 0, text.len);
}

static void add_spellings(struct mask *mask, const char *secret)
{
    AUTO_BUFFER struct buffer url = {0};

    add_escaped(mask, secret, "");
    add_escaped(mask, secret, "\"\\");
    add_escaped(mask, secret, "\"\\/");
    percent_put(&url, secret, strlen(secret), "");
    add_pattern(mask, &url, 0, url.len);
    for (size_t offset = 0; offset < 3; offset++)
        add_base64(mask, secret, offset);
}

bool mask_add(struct mask *mask, const char *secret)
{
    if (add_text(&mask->secrets, secret, strlen(secret)))
        add_spellings(mask, secret);
    return !mask->patterns.failed && mask->patterns.len <= PATTERNS_MAX_BYTES;
}

/* Overwrites in `masked` the secrets in `plain` that end after its first `searched` bytes. The two
 * are apart so that secrets that overlap are all found. */
static void overwrite(struct mask *mask, const struct buffer *plain, size_t searched,
                      uint8_t *masked)
{
    const uint8_t *end = plain->data + plain->len;

    EACH_TEXT(pattern, &mask->patterns)
    {
        size_t size = strlen(pattern);
        const uint8_t *at = plain->data + searched - MIN(searched, size - 1);
        for (; (at = memmem(at, (size_t)(end - at), pattern, size)); at += size) {
            memset(masked + (at - plain->data), '*', size);
            mask->has_overwritten = true;
        }
    }
}

bool mask_whole(struct mask *mask, void *data, size_t len)
{
    AUTO_BUFFER struct buffer plain = {0};

    if (mask->longest > 0)
        buffer_put(&plain, data, len);
    if (plain.len > 0)
        overwrite(mask, &plain, 0, data);
    return !plain.failed;
}

void mask_stream_done(struct mask_stream *stream)
{
    buffer_done(&stream->plain);
    buffer_done(&stream->masked);
    stream->gone = 0;
}

bool mask_stream_put(struct mask_stream *stream, struct mask *mask, const void *data, size_t len)
{
    size_t stale = stream->gone - MIN(stream->gone, mask->longest);

    buffer_consume(&stream->plain, stale);
    buffer_consume(&stream->masked, stale);
    stream->gone -= stale;

    size_t searched = stream->plain.len;
    if (len == 0)
        return true;
    if (!buffer_reserve(&stream->plain, len) || !buffer_reserve(&stream->masked, len))
        return false;
    buffer_put(&stream->plain, data, len);
    buffer_put(&stream->masked, data, len);
    overwrite(mask, &stream->plain, searched, stream->masked.data);
    return true;
}

/* The length of the longest end of `plain` that could be a secret's start, judged by its first
 * MASK_LEAD_BYTES and by the kinds of its other bytes. It has at least `least` bytes, or none. */
static size_t suspect_tail(const struct mask *mask, const struct buffer *plain, size_t least)
{
    const uint8_t *end = plain->data + plain->len;
    size_t run = 0, found = 0;

    for (; run < MIN(plain->len, mask->longest); run++) {
        uint8_t byte = *(end - run - 1);
        if (mask->has_odd_bytes ? iscntrl(byte) : !is_usual_in_keys(byte))
            break;
    }
    EACH_TEXT(pattern, &mask->patterns)
    {
        for (size_t len = MIN(run, strlen(pattern) - 1); len >= least && len > found; len--) {
            if (*(end - len) == (uint8_t)*pattern &&
                memcmp(end - len, pattern, MIN(len, MASK_LEAD_BYTES)) == 0)
                found = len;
        }
    }
    return found;
}

struct cursor mask_stream_take(struct mask_stream *stream, const struct mask *mask,
                               enum mask_hold hold)
{
    size_t len = mask_stream_held(stream);

    if (len == 0)
        return cursor_over("", 0);
    if (hold != MASK_HOLD_NOTHING) {
        size_t tail =
            suspect_tail(mask, &stream->plain, hold == MASK_HOLD_LIKELY ? MASK_LEAD_BYTES : 1);
        len -= MIN(len, tail);
    }
    stream->gone += len;
    return cursor_over(stream->masked.data + stream->gone - len, len);
}
