/* The patterns in a Dockerfile's variables. They have * and ?, and unlike fnmatch() no [...]. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define PATTERN_MAX_EFFORT 50000000

struct pattern_edit {
    char sign;       /* # removes a prefix, % a suffix, and / replaces a match */
    bool is_doubled; /* the longest prefix or suffix, or every match */
    const char *pattern, *replacement;
    uint64_t *effort_left; /* in characters compared or written */
};

/* Appends `value`, edited. */
int pattern_apply(const struct pattern_edit *edit, const char *value, struct buffer *out,
                  struct error *err);
