/* Has a confined child make a JSON object, and takes from it only the fields that a table names.
 *
 * The object travels as counted strings, so the caller parses no JSON, and a child that has been
 * taken over can neither add a field nor change a field's type.
 */
#pragma once

#include "base/json.h"

enum answer_kind {
    ANSWER_TEXT,
    ANSWER_FLAG,
    ANSWER_NUMBER,  /* not negative */
    ANSWER_TEXTS,   /* an array of strings */
    ANSWER_OBJECTS, /* an array of objects, each with `fields` */
};

/* A table of these ends with {0}. Any field may be absent. */
struct answer_field {
    const char *key;
    enum answer_kind kind;
    const struct answer_field *fields;
};

struct question {
    const char *name; /* of the child, for errors */
    int (*work)(const void *context, json_t *answer, struct error *err);
    const void *context;
    int fd; /* the one file that the child keeps, or -1 */
    const struct answer_field *fields;
};

/* Blocks, and sets the fields in `answer`. */
int answer_get(const struct question *question, json_t *answer, struct error *err);
