/* Makes hostile bytes safe to show to a person or to put in JSON. */
#pragma once

#include "base/buffer.h"

enum text_layout {
    TEXT_ONE_LINE, /* names and messages: no control character survives */
    TEXT_OUTPUT,   /* a program's output: newline, carriage return and tab survive */
};

/* Appends `data` with control characters, direction overrides and broken UTF-8 spelled as \xNN. */
void text_escape(struct buffer *out, const void *data, size_t len, enum text_layout layout);

/* Appends `data` with U+FFFD in place of broken UTF-8. Returns whether it was all valid. */
bool text_to_utf8(struct buffer *out, const void *data, size_t len);

/* How many bytes at the end of `data` begin a character that more input could complete. */
size_t text_unfinished(const void *data, size_t len);

/* Appends `text` as one word of a shell's. */
void text_quote_for_shell(struct buffer *out, const char *text);

/* Writes "cloche: MESSAGE" to standard error as one inert line. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);
