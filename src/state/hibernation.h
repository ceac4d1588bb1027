/* Saves the sandboxes that are idle, for `serve --hibernate-after`. lifecycle_wake() undoes it. */
#pragma once

#include "client/denials.h"
#include "state/record.h"

/* Before the first thread. It stays off if `after_ms` is 0. */
void hibernation_init(uint64_t after_ms);
/* After recovery. Returns false if a thread could not be started. */
bool hibernation_start(void);

/* Adds what its session has been denied, if it has one, and what those before a hibernation were.
 */
int hibernation_gather_denials(const struct record *record, struct denials *denials,
                               struct error *err);
