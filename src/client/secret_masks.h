/* Finds the values of a session's secrets in text that is to be logged. Only its cloche-secrets
 * knows them, so that is asked. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "base/paths.h"

/* Adds to `masks` (client/masking.h) each value that stands in `texts`, an array of strings with
 * the longest last. If the answer is late, as while a secret's command runs, it masks them whole.
 */
void secret_masks_add(json_t *masks, const struct home *home, const char *session,
                      const json_t *texts);

/* Its question, for a server that asks on behalf of a client: see SESSION_SEARCH. */
int secret_masks_search(const struct home *home, const char *session, const struct buffer *text,
                        struct buffer *answer, struct error *err);
