/* A log for a person. Agents and strangers wrote much of it, so no text in it can begin a
 * line or drive a terminal. */
#pragma once

#include "base/json.h"

/* One inert line on standard output. */
void timeline_print(const char *format, ...) PRINTF_LIKE(1, 2);

struct timeline {
    bool is_of_many_logs; /* so each line names its sandbox in full, and its owner */
    bool is_sealed;       /* as of the entry before */
};

void timeline_print_entry(struct timeline *timeline, const json_t *entry);
/* All of what an approval is for, indented. */
void timeline_print_action(const json_t *action);
