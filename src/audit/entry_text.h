/* A log's entry in words. Agents and strangers wrote much of it, so any member may be hostile. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define ENTRY_BRIEF_BYTES 300 /* of one value in a line */

/* These have the numbers and the order of E2B's levels. */
enum entry_level {
    ENTRY_INFO = 1,
    ENTRY_WARN,  /* something was refused, held, left out or has failed inside the sandbox */
    ENTRY_ERROR, /* the sandbox or Cloche has failed */
};

enum entry_level entry_level(const json_t *entry);

/* Appends one line, without its time or a line break. Nothing in it can drive a terminal. */
void entry_put_text(struct buffer *out, const json_t *entry);
/* How many words at the start of a command's "argv" its user did not type. The SDKs wrap a command
 * in `bash -l -c`, and `cloche exec` in `env --`. */
size_t entry_count_wrapping(const json_t *argv);
/* Appends up to `most` bytes of JSON in ASCII, where a letter cannot pass for one that it looks
 * like.
 */
void entry_put_value(struct buffer *out, const json_t *value, size_t most);
