/* One instruction's flags and arguments. */
#pragma once

#include "build/dockerfile_lines.h"

/* Fills `step` as build/dockerfile.h describes, and notes its faults. Reads its here-documents from
 * `lines`. FROM keeps its "platform", and ARG all of its words. */
void dockerfile_read_instruction(struct lines *lines, const char *text, bool is_trigger,
                                 json_t *step);
