/* Findings about the host that are slow to make, kept in the state folder.
 *
 * An entry's key covers all that the finding depends on, its own format included. Any entry may be
 * missing, so nothing here fails.
 */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/paths.h"

/* Returns whether there is such an entry, and if so appends it to `value`. */
bool cache_load(const struct home *home, const char *topic, const struct digest_hex *key,
                struct buffer *value);
void cache_store(const struct home *home, const char *topic, const struct digest_hex *key,
                 const struct buffer *value);
void cache_clear(const struct home *home);

/* The same for a verdict: 0, or a negative errno with its error. A passing shortage is not kept. */
bool cache_recall(const struct home *home, const char *topic, const struct digest_hex *key,
                  int *ret_verdict, struct error *err);
void cache_remember(const struct home *home, const char *topic, const struct digest_hex *key,
                    int verdict, const struct error *err);
