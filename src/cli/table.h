/* Rows of hostile text in columns, cut to fit the terminal. */
#pragma once

#include "base/json.h"

#define TABLE_COLUMNS_MAX 16

struct column {
    const char *title;
    unsigned least; /* it may be cut to this many characters; 0 if never */
    unsigned drop;  /* if cutting is not enough, those with the lowest go first; 0 if never */
};

/* Each of `rows` is an array of texts. `columns` ends with an empty one. A column that is empty in
 * every row is left out, unless there are no rows. */
void table_print(const struct column *columns, const json_t *rows);
