/* The fields that a run and an exec have in common, with the same defaults and the same errors. */
#pragma once

#include "api/body.h"
#include "api/fields.h"

#define COMMAND_FIELDS                                                              \
    {"command", JSON_ARRAY}, {"stdin", JSON_STRING}, {"stdin_base64", JSON_STRING}, \
        {"timeout", FIELD_QUANTITY},                                                \
    {                                                                               \
        "max_output", FIELD_QUANTITY                                                \
    }

struct command_bounds {
    uint64_t timeout_ms;
    uint64_t max_output; /* of each stream */
};

/* fields_check(), for `fields` that have those, and then what their types do not say. */
int command_fields_check(json_t *object, const struct field *fields,
                         struct command_bounds *ret_bounds, struct error *err);
