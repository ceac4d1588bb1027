/* The functions of build/dockerfile.h, each run in a child that has no access to the host. */
#pragma once

#include "build/dockerfile.h"

/* Sets "steps", "outer" and "target" in `plan`. If there are several faults, it says each, and the
 * error only counts them. `name` is the file's, for people. */
int dockerfile_parse_confined(const struct dockerfile_source *source, const char *name,
                              json_t *plan, struct error *err);

/* `ret_step` gets a copy of `step` that has no quotes or variables left. */
int dockerfile_expand_confined(const json_t *step, const json_t *variables, json_t **ret_step,
                               struct error *err);
