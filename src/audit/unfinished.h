/* Finds in a log the commands that have no result, and the sandboxes that have no end.
 *
 * These look at the sandboxes whose ids begin with `prefix`, which may be a whole id. They read the
 * log without its lock, and parse no JSON to do so, since root does it too.
 */
#pragma once

#include "audit/log.h"

/* Appends the commands' lines, as strings, oldest first. */
int unfinished_find_commands(const struct log *log, const char *prefix, json_t *lines,
                             struct error *err);
/* For sandboxes whose client has died: adds those results, and an end with that cause. */
int unfinished_end_all(struct log *log, const char *prefix, const char *cause, struct error *err);
