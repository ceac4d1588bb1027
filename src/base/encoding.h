/* Base64 and percent-encoding. Each function appends to `out`. */
#pragma once

#include "base/buffer.h"

void base64_put(struct buffer *out, const void *data, size_t len);
/* Returns whether the text was valid. */
bool base64_take(struct buffer *out, const char *text, size_t len);

/* Escapes all but letters, digits, "-._~" and the characters in `kept`. */
void percent_put(struct buffer *out, const void *data, size_t len, const char *kept);
/* A stray % stands for itself. In a query, `plus_is_space`. */
void percent_take(struct buffer *out, const char *text, size_t len, bool plus_is_space);
