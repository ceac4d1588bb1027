/* UTF-16 files, to UTF-8 and back, with the byte order mark as their first character. This is
 * libunistring's work, because iconv would load a module, which a confined process cannot do. */
#pragma once

#include "base/buffer.h"

bool utf16_has_mark(const struct buffer *file);
/* Fills an empty `text`. Returns whether the file was valid. */
bool utf16_take(struct buffer *text, const struct buffer *file);
/* Fills an empty `file`, in the byte order of `original`. Returns whether the text was valid. */
bool utf16_put(struct buffer *file, const struct buffer *text, const struct buffer *original);
