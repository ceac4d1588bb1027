/* Checks the members of a request's body. */
#pragma once

#include "base/json.h"
#include "base/units.h"

#define FIELD_NUMBER_MAX (INT64_C(1) << 42)
/* A number, or text such as "512M" or "2m". */
#define FIELD_QUANTITY JSON_REAL

struct field {
    const char *key;
    json_type type; /* JSON_TRUE for either truth; JSON_NULL for what is known, and not honoured */
};

/* Removes members that are null. Refuses any that is unknown, of the wrong type, out of range, or
 * not honoured and not empty. `fields` ends with an empty one. `object` may be NULL. */
int fields_check(json_t *object, const struct field *fields, const char *prefix, struct error *err);

/* An object whose values are all text, and that has at most `limit` bytes as JSON. */
int fields_check_texts(const json_t *object, const char *name, size_t limit, struct error *err);
/* The same, with keys that can be variables' names. */
int fields_check_variables(const json_t *object, const char *name, size_t limit, struct error *err);
/* A list whose items are all text. It may be NULL. */
int fields_check_words(const json_t *list, const char *name, struct error *err);

/* Moves the members that `fields` names into a new object. */
json_t *fields_take(json_t *object, const struct field *fields);

/* A FIELD_QUANTITY, as it would be typed. */
struct quantity fields_spell(const json_t *value);
/* Leaves `value` as it is if the member is missing. */
int fields_read_quantity(const json_t *object, const char *key,
                         int (*parse)(const char *, uint64_t *, struct error *), uint64_t *value,
                         struct error *err);
