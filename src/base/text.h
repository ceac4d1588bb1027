/* Text from outside: users' files as editors save them, and hostile bytes that must be safe to show
 * to a person or to put in JSON. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Turns the contents of a user's text file into UTF-8 with no byte order mark, followed by a NUL.
 * Takes UTF-8, or UTF-16 with its mark. Leaves line ends as they are. `name` is for the error,
 * which never quotes the contents. */
int text_decode(struct buffer *text, const char *name, struct error *err);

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
