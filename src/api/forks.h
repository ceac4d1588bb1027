/* Starts the copies of a sandbox that has been saved, several at a time. */
#pragma once

#include "state/record.h"

#define FORKS_MAX 100

/* `settings` is the request's body. Returns the answer's array, which has a sandbox or an error for
 * each copy, with the sandboxes first. */
json_t *forks_start(const json_t *settings, const struct record *origin, size_t count);
