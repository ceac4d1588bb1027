#include "http/frames.h"

#include <endian.h>

#define HEADER_BYTES 5

void frame_put(struct buffer *out, uint8_t flags, json_t *message)
{
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);
    size_t len = text ? strlen(text) : 0;

    json_decref(message);
    out->failed |= !text;
    buffer_put(out, &flags, 1);
    buffer_put(out, &(uint32_t){htobe32((uint32_t)len)}, sizeof(uint32_t));
    buffer_put(out, text, len);
}

int frame_read(struct http_link *link, struct buffer *pending, uint8_t *ret_flags,
               json_t **ret_message)
{
    for (struct cursor part;;) {
        uint32_t len = 0;
        if (pending->len >= HEADER_BYTES)
            memcpy(&len, pending->data + 1, sizeof(len));
        len = be32toh(len);
        if (len > FRAME_MAX_BYTES || pending->failed)
            return -EFBIG;
        if (pending->len >= HEADER_BYTES + len) {
            *ret_flags = pending->data[0];
            *ret_message = json_loadb((char *)pending->data + HEADER_BYTES, len, 0, NULL);
            buffer_consume(pending, HEADER_BYTES + len);
            return *ret_message ? 1 : -EBADMSG;
        }
        int r = http_link_read(link, &part);
        if (r <= 0)
            return r == 0 && pending->len > 0 ? -EBADMSG : r;
        buffer_put(pending, part.data, part.len);
    }
}
