/* Checks the members of a request's body. */
#pragma once

#include "base/json.h"

#define FIELD_NUMBER_MAX (INT64_C(1) << 42)

struct field {
    const char *key;
    json_type type; /* JSON_TRUE for either truth; JSON_NULL for what is known, and not honoured */
};

/* Removes members that are null. Refuses any that is unknown, of the wrong type, out of range, or
 * not honoured and not empty. `fields` ends with an empty one. `object` may be NULL. */
int fields_check(json_t *object, const struct field *fields, const char *prefix, struct error *err);

/* An object whose values are all text, and that has at most `limit` bytes as JSON. */
int fields_check_texts(const json_t *object, const char *name, size_t limit, struct error *err);
