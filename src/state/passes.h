/* The console's sign-in links and sessions in state.db. Each is a *pass*: a small document under a
 * name that ends with the hash of its secret. state/storage.h describes these functions. */
#pragma once

#include "base/error.h"

#include <jansson.h>

int passes_add(const char *name, json_t *pass, struct error *err);
int passes_find(const char *name, json_t **ret_pass, struct error *err);
int passes_take(const char *name, json_t **ret_pass, struct error *err);
int passes_trim(const char *prefix, size_t kept, struct error *err);
