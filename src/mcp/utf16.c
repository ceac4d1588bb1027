#include "mcp/utf16.h"

#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00
#define SURROGATE_BITS 0x3ffU
#define FIRST_PAIRED 0x10000

enum utf16_order utf16_order_of(const struct buffer *file)
{
    if (file->len >= 2 && memcmp(file->data, "\xff\xfe", 2) == 0)
        return UTF16_LITTLE;
    return file->len >= 2 && memcmp(file->data, "\xfe\xff", 2) == 0 ? UTF16_BIG : UTF16_NOT;
}

static uint32_t take_unit(struct cursor *cur, enum utf16_order order)
{
    const uint8_t *bytes = cursor_take(cur, 2);

    return bytes ? (uint32_t)bytes[order == UTF16_LITTLE] << 8 | bytes[order == UTF16_BIG] : 0;
}

static void put_utf8(struct buffer *out, uint32_t point)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (point >= 0x80) + (point >= 0x800) + (point >= FIRST_PAIRED);
    uint8_t bytes[4];

    for (size_t i = more; i > 0; i--, point >>= 6)
        bytes[i] = 0x80 | (point & 0x3f);
    bytes[0] = leads[more] | (uint8_t)point;
    buffer_put(out, bytes, more + 1);
}

bool utf16_take(struct buffer *out, const struct buffer *file)
{
    struct cursor cur = cursor_over(file->data, file->len);
    enum utf16_order order = utf16_order_of(file);

    while (cursor_left(&cur) > 0) {
        uint32_t point = take_unit(&cur, order);
        if (cur.failed || (point & ~SURROGATE_BITS) == LOW_SURROGATE)
            return false;
        if ((point & ~SURROGATE_BITS) == HIGH_SURROGATE) {
            uint32_t low = take_unit(&cur, order);
            if ((low & ~SURROGATE_BITS) != LOW_SURROGATE)
                return false;
            point = FIRST_PAIRED + ((point & SURROGATE_BITS) << 10 | (low & SURROGATE_BITS));
        }
        put_utf8(out, point);
    }
    return true;
}

static void put_unit(struct buffer *out, uint32_t unit, enum utf16_order order)
{
    uint8_t bytes[2];

    bytes[order != UTF16_BIG] = (uint8_t)(unit >> 8);
    bytes[order == UTF16_BIG] = (uint8_t)unit;
    buffer_put(out, bytes, sizeof(bytes));
}

void utf16_put(struct buffer *out, const struct buffer *text, enum utf16_order order)
{
    for (size_t at = 0; at < text->len;) {
        uint32_t point = text->data[at++];
        size_t more = (point >= 0xc0) + (point >= 0xe0) + (point >= 0xf0);
        point &= more ? 0x3fU >> more : 0x7f;
        for (; more > 0 && at < text->len; more--)
            point = point << 6 | (text->data[at++] & 0x3fU);
        if (point >= FIRST_PAIRED) {
            put_unit(out, HIGH_SURROGATE | (point - FIRST_PAIRED) >> 10, order);
            point = LOW_SURROGATE | (point & SURROGATE_BITS);
        }
        put_unit(out, point, order);
    }
}
