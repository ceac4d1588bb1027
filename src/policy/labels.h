/* What is known of some data, or of all that a sandbox or a task has taken in. Labels join by OR.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>

enum label {
    LABEL_UNTRUSTED = 1,
    LABEL_PRIVATE = 2,
    LABELS_ALL = LABEL_UNTRUSTED | LABEL_PRIVATE,
};

/* A sandbox with both labels is sealed: untrusted data could make it send out the private data. */
static inline bool labels_seal(unsigned labels)
{
    return (labels & LABELS_ALL) == LABELS_ALL;
}

/* Words between commas. Data is untrusted unless they say "trusted". */
int labels_parse(const char *text, unsigned *ret_labels, struct error *err);
const char *labels_text(unsigned labels);

/* The same words, as a list. NULL is the empty one. */
int labels_from_json(const json_t *list, unsigned *ret_labels, struct error *err);
json_t *labels_to_json(unsigned labels);
/* For a list that we wrote. None means no labels, and a damaged one all of them. */
unsigned labels_stored(const json_t *list);
