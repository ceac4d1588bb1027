/* What a person who is asked about a host should know: where its name may have come from. */
#pragma once

#include "audit/log.h"
#include "policy/target.h"

/* Adds "labels", "command", "foundIn" and "values" to an approval's action, as docs/learning.md
 * describes them. It reads the whole log and the task's documents. What it cannot read vouches for
 * nothing. */
void host_origin_describe(struct log *log, const struct host *host, unsigned labels,
                          json_t *action);
