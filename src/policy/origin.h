/* Whether a value stands in a text, whole. No word of either has any meaning here: this is how a
 * tool's argument is traced to the prompt or to a document, and it is not a filter. */
#pragma once

#include "base/util.h"

#define VALUE_MAX_BYTES 2048 /* a longer one is found nowhere */

enum value_kind {
    VALUE_RECIPIENT, /* in either case */
    VALUE_URL,       /* with a scheme or a final slash that the text leaves out */
    VALUE_ACCOUNT,
    VALUE_PATH,
    VALUE_TEXT,
    VALUE_KIND_COUNT,              /* of those that a grant can name */
    VALUE_HOST = VALUE_KIND_COUNT, /* in either case, also inside a URL or a mail address */
};

/* By kind. */
extern const char *const value_kinds[VALUE_KIND_COUNT];

/* A NUL in the text ends a piece of it. For a recipient or a host, the text must have been folded.
 */
bool origin_holds(const char *text, size_t len, enum value_kind kind, const char *value);
void origin_fold(char *text, size_t len);

/* Whether a grant's entry is for this value: itself, *@DOMAIN, or a prefix that ends in a slash. */
bool origin_grants(const char *entry, enum value_kind kind, const char *value);
