/* What a sandbox was denied, each once, in a bounded list. The text comes from hostile places. */
#pragma once

#include "base/buffer.h"
#include "policy/decide.h"

#define DENIALS_MAX 100

struct denial {
    struct target_text target;
    struct decision decision;
};

struct denials {
    struct denial *items;
    size_t count;
    uint64_t dropped; /* attempts that found the list full */
};

void denials_done(struct denials *denials);
void denials_add(struct denials *denials, const char *target, const char *reason, const char *flag);

void denials_put(struct buffer *buf, const struct denials *denials);
/* Adds to the list. */
void denials_take(struct cursor *cur, struct denials *denials);

/* As a line for a person. */
void denials_say(const struct denial *denial);
/* An array of {target, reason, flag}, or NULL. */
json_t *denials_to_json(const struct denials *denials);
