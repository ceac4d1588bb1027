#include "mcp/utf16.h"

#include <unistd.h>
#include <unistr.h>

#define MARK 0xfeff
#define SWAPPED_MARK 0xfffe

static bool begins_with(const struct buffer *file, uint16_t unit)
{
    return file->len >= sizeof(unit) && memcmp(file->data, &unit, sizeof(unit)) == 0;
}

bool utf16_has_mark(const struct buffer *file)
{
    return begins_with(file, MARK) || begins_with(file, SWAPPED_MARK);
}

/* Between this machine's byte order and that of `file`. */
static void copy_in_order(void *to, const void *from, size_t len, const struct buffer *file)
{
    if (begins_with(file, SWAPPED_MARK))
        swab(from, to, (ssize_t)len);
    else
        memcpy(to, from, len);
}

bool utf16_take(struct buffer *text, const struct buffer *file)
{
    AUTO_FREE uint16_t *units = file->len % 2 == 0 ? malloc(file->len) : NULL;
    size_t len = 0;

    if (!units)
        return false;
    copy_in_order(units, file->data, file->len, file);
    AUTO_FREE uint8_t *bytes = u16_to_u8(units, file->len / 2, NULL, &len);
    buffer_put(text, bytes, len);
    return bytes && !text->failed;
}

bool utf16_put(struct buffer *file, const struct buffer *text, const struct buffer *original)
{
    size_t count = 0;

    AUTO_FREE uint16_t *units = u8_to_u16(text->data, text->len, NULL, &count);
    if (!units || !buffer_reserve(file, 2 * count))
        return false;
    file->len = 2 * count;
    copy_in_order(file->data, units, file->len, original);
    return true;
}
