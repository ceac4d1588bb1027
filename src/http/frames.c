#include "http/frames.h"

#include <endian.h>

void frame_put_head(struct buffer *out, uint8_t flags, size_t len)
{
    buffer_reserve(out, FRAME_HEAD_BYTES + len);
    buffer_put(out, &flags, 1);
    buffer_put(out, &(uint32_t){htobe32((uint32_t)len)}, sizeof(uint32_t));
}

void frame_put(struct buffer *out, uint8_t flags, json_t *message)
{
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);
    size_t len = text ? strlen(text) : 0;

    json_decref(message);
    out->failed |= !text;
    frame_put_head(out, flags, len);
    buffer_put(out, text, len);
}

int frame_peek(struct http_link *link, struct buffer *pending, uint8_t *ret_flags,
               struct cursor *ret_payload)
{
    for (struct cursor part;;) {
        uint32_t len = 0;
        if (pending->len >= FRAME_HEAD_BYTES)
            memcpy(&len, pending->data + 1, sizeof(len));
        len = be32toh(len);
        if (len > FRAME_MAX_BYTES || pending->failed)
            return -EFBIG;
        if (pending->len >= FRAME_HEAD_BYTES + len) {
            *ret_flags = pending->data[0];
            *ret_payload = cursor_over(pending->data + FRAME_HEAD_BYTES, len);
            return 1;
        }
        int r = http_link_read(link, &part);
        if (r <= 0)
            return r == 0 && pending->len > 0 ? -EBADMSG : r;
        buffer_put(pending, part.data, part.len);
    }
}

void frame_drop(struct buffer *pending, struct cursor payload)
{
    buffer_consume(pending, FRAME_HEAD_BYTES + payload.len);
}

int frame_read(struct http_link *link, struct buffer *pending, uint8_t *ret_flags,
               json_t **ret_message)
{
    struct cursor payload;

    int r = frame_peek(link, pending, ret_flags, &payload);
    if (r <= 0)
        return r;
    *ret_message = json_loadb((const char *)payload.data, payload.len, 0, NULL);
    frame_drop(pending, payload);
    return *ret_message ? 1 : -EBADMSG;
}
