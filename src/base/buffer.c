#include "base/buffer.h"

#include <endian.h>
#include <stdarg.h>

void buffer_done(struct buffer *buf)
{
    free(buf->data);
    *buf = (struct buffer){0};
}

uint8_t *buffer_reserve(struct buffer *buf, size_t len)
{
    if (buf->failed || len > SIZE_MAX / 4 - buf->len) {
        buf->failed = true;
        return NULL;
    }
    if (!buf->data || len > buf->capacity - buf->len) {
        size_t capacity = MAX(MAX(buf->len + len, 2 * buf->capacity), 256);
        uint8_t *data = realloc(buf->data, capacity);
        if (!data) {
            buf->failed = true;
            return NULL;
        }
        buf->data = data;
        buf->capacity = capacity;
    }
    return buf->data + buf->len;
}

void buffer_consume(struct buffer *buf, size_t len)
{
    buf->len -= len;
    if (len > 0 && buf->len > 0)
        memmove(buf->data, buf->data + len, buf->len);
}

void buffer_put(struct buffer *buf, const void *data, size_t len)
{
    uint8_t *room = len > 0 ? buffer_reserve(buf, len) : NULL;

    if (room) {
        memcpy(room, data, len);
        buf->len += len;
    }
}

void buffer_printf(struct buffer *buf, const char *format, ...)
{
    va_list args, again;

    va_start(args, format);
    va_copy(again, args);
    int len = vsnprintf(NULL, 0, format, args);
    buf->failed |= len < 0;
    uint8_t *room = buffer_reserve(buf, (size_t)len + 1);
    if (room)
        buf->len += (size_t)vsnprintf((char *)room, (size_t)len + 1, format, again);
    va_end(again);
    va_end(args);
}

char *buffer_text(struct buffer *buf)
{
    uint8_t *end = buffer_reserve(buf, 1);

    if (end)
        *end = '\0';
    return end ? (char *)buf->data : NULL;
}

void buffer_put_u32(struct buffer *buf, uint32_t value)
{
    value = htole32(value);
    buffer_put(buf, &value, sizeof(value));
}

void buffer_put_u64(struct buffer *buf, uint64_t value)
{
    value = htole64(value);
    buffer_put(buf, &value, sizeof(value));
}

/* The NUL travels too, which lets the reader use the string where it lies. */
void buffer_put_str(struct buffer *buf, const char *text)
{
    size_t size = strlen(text) + 1;

    buffer_put_u32(buf, (uint32_t)size);
    buffer_put(buf, text, size);
}

void buffer_put_list(struct buffer *buf, const char *const *list)
{
    uint32_t count = 0;

    while (list[count])
        count++;
    buffer_put_u32(buf, count);
    for (uint32_t i = 0; i < count; i++)
        buffer_put_str(buf, list[i]);
}

const uint8_t *cursor_take(struct cursor *cur, size_t len)
{
    if (cur->failed || !cur->data || len > cursor_left(cur)) {
        cur->failed = true;
        return NULL;
    }
    cur->pos += len;
    return cur->data + cur->pos - len;
}

uint32_t cursor_u32(struct cursor *cur)
{
    uint32_t value = 0;
    const uint8_t *bytes = cursor_take(cur, sizeof(value));

    if (bytes)
        memcpy(&value, bytes, sizeof(value));
    return le32toh(value);
}

uint64_t cursor_u64(struct cursor *cur)
{
    uint64_t low = cursor_u32(cur);
    uint64_t high = cursor_u32(cur);

    return cur->failed ? 0 : high << 32 | low;
}

uint32_t cursor_big_endian(struct cursor *cur, size_t width)
{
    const uint8_t *bytes = cursor_take(cur, width);
    uint32_t value = 0;

    for (size_t i = 0; bytes && i < width; i++)
        value = value << 8 | bytes[i];
    return value;
}

const char *cursor_str(struct cursor *cur)
{
    size_t size = cursor_u32(cur);
    const char *text = (const char *)cursor_take(cur, size);

    if (!text || strnlen(text, size) + 1 != size) {
        cur->failed = true;
        return "";
    }
    return text;
}

const char **cursor_list(struct cursor *cur)
{
    size_t count = cursor_u32(cur);
    /* Each string takes several bytes, so the message's own size bounds the allocation. */
    const char **list = count <= cursor_left(cur) ? calloc(count + 1, sizeof(*list)) : NULL;

    for (size_t i = 0; list && i < count; i++)
        list[i] = cursor_str(cur);
    if (!list || cur->failed) {
        cur->failed = true;
        free(list);
        return NULL;
    }
    return list;
}
