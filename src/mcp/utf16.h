/* UTF-16 files, to UTF-8 and back, with the byte order mark as their first character. iconv would
 * have to load a module for this, which a confined process cannot do. */
#pragma once

#include "base/buffer.h"

enum utf16_order {
    UTF16_NOT, /* there is no such mark */
    UTF16_LITTLE,
    UTF16_BIG,
};

enum utf16_order utf16_order_of(const struct buffer *file);
/* Appends the file as UTF-8. Returns whether it was valid. */
bool utf16_take(struct buffer *out, const struct buffer *file);
/* `text` must be valid UTF-8. */
void utf16_put(struct buffer *out, const struct buffer *text, enum utf16_order order);
