#include "base/encoding.h"

#include <ctype.h>
#include <nettle/base64.h>

void base64_put(struct buffer *out, const void *data, size_t len)
{
    uint8_t *room = buffer_reserve(out, BASE64_ENCODE_RAW_LENGTH(len));

    if (room && len > 0) {
        base64_encode_raw((char *)room, len, data);
        out->len += BASE64_ENCODE_RAW_LENGTH(len);
    }
}

bool base64_take(struct buffer *out, const char *text, size_t len)
{
    size_t written = BASE64_DECODE_LENGTH(len);
    uint8_t *room = buffer_reserve(out, written);
    struct base64_decode_ctx state;

    base64_decode_init(&state);
    if (!room || !base64_decode_update(&state, &written, room, len, text) ||
        !base64_decode_final(&state))
        return false;
    out->len += written;
    return true;
}

void percent_put(struct buffer *out, const void *data, size_t len, const char *kept)
{
    for (const uint8_t *next = data; len > 0; next++, len--) {
        if (isalnum(*next) || (*next && (strchr("-._~", *next) || strchr(kept, *next))))
            buffer_put(out, next, 1);
        else
            buffer_printf(out, "%%%02X", *next);
    }
}

void percent_take(struct buffer *out, const char *text, size_t len, bool plus_is_space)
{
    for (size_t i = 0; i < len; i++) {
        uint8_t byte = plus_is_space && text[i] == '+' ? ' ' : (uint8_t)text[i];
        if (byte == '%' && len - i > 2 && isxdigit((uint8_t)text[i + 1]) &&
            isxdigit((uint8_t)text[i + 2])) {
            byte = (uint8_t)strtoul((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        buffer_put(out, &byte, 1);
    }
}
