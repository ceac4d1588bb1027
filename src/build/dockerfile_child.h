/* The functions of build/dockerfile.h, each run in a child that has no access to the host. */
#pragma once

#include "base/json.h"

int dockerfile_parse_confined(const char *text, json_t *steps, struct error *err);

/* Appends to `expanded` a string for each of `words`. */
int dockerfile_expand_confined(const json_t *words, const json_t *variables, json_t *expanded,
                               struct error *err);
