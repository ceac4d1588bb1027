/* A task's log for a person. Agents and strangers wrote much of it, so no text in it can begin a
 * line or drive a terminal. */
#pragma once

#include "base/json.h"

/* One inert line on standard output. */
void timeline_print(const char *format, ...) PRINTF_LIKE(1, 2);

void timeline_print_entries(const json_t *entries);
/* All of what an approval is for, indented. */
void timeline_print_action(const json_t *action);
