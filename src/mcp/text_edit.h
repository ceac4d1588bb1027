/* Replaces exact text in the contents of a file, and leaves every other byte as it was.
 *
 * A model writes LF and no byte order mark, whatever the file has. So CRLF and LF match each other,
 * the new text gets the line ends of the place where it goes, and a mark stays. UTF-16 with its
 * mark is edited as text too. In any other encoding, only ASCII can be replaced or added.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define TEXT_EDIT_MAX_BYTES (64 * MIB)

struct text_edit {
    struct cursor old_text, new_text;
    bool replaces_all; /* otherwise it must match once */

    /* Set on success. */
    size_t count, first_line;
};

/* Puts the new contents in an empty `out`. Its errors are for the model. */
int text_edit_apply(struct text_edit *edit, const struct buffer *file, struct buffer *out,
                    struct error *err);
