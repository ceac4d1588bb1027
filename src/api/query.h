/* The parameters of a request's query. Each function leaves the value as it is if there is none. */
#pragma once

#include "api/api.h"

/* A whole number from 0 up, which fits an int64_t. */
int query_number(const struct client *client, const char *name, uint64_t *value, struct error *err);
int query_flag(const struct client *client, const char *name, bool *value, struct error *err);
/* `choices` is words with '|' between them. The value is the place of the one that was given. */
int query_choice(const struct client *client, const char *name, const char *choices,
                 unsigned *value, struct error *err);
/* The caller frees it. NULL if there is none. */
char *query_text(const struct client *client, const char *name);
