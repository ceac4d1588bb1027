/* Keeps the values of variables, and the placeholders of secrets, out of text that goes into a log.
 *
 * A value is replaced by its variable's name, as in [$TOKEN]. A value of fewer than 8 bytes is
 * replaced only where it stands as a whole word, and one of fewer than 4 never is: it could not be
 * a credential, and masking each "1" would make the log unreadable.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define MASKING_WITHHELD "withheld" /* the name that stands for a text which cannot be searched */

/* `masks` is an object that has, for each value, its variable's name. These add an object of
 * variables to it, or a list of NAME=VALUE that ends with NULL. */
void masking_add(json_t *masks, const json_t *variables);
void masking_add_list(json_t *masks, const char *const *variables);

struct masking_report {
    bool is_masked; /* something was replaced */
    bool is_cut;
};

/* Appends the masked text, of which it keeps about `limit` bytes. `masks` may be NULL. */
struct masking_report masking_apply(struct buffer *out, const json_t *masks, const char *text,
                                    size_t len, size_t limit);
