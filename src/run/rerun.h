/* A run as its log's "command" entry, and back again. */
#pragma once

#include "run/order.h"

/* `labels` are those that it starts with. */
json_t *rerun_describe(const struct run *run, unsigned labels);

/* Appends to `env` that entry's variables, as NAME=VALUE, with the `values` that the user has given
 * by name. `changed` gets the digest of each that is not the one that was logged. */
int rerun_match_variables(const json_t *command, const json_t *values, json_t *env, json_t *changed,
                          struct error *err);

/* Fills a default `run` from that entry, its sandbox's and that `env`, into which it then points.
 * Its policy and its folder for artifacts are left to the caller. The inputs are those that are in
 * `folder` under their names in the sandbox, or where they were if that is NULL. */
int rerun_load(struct run *run, const json_t *sandbox, const json_t *command, const json_t *env,
               const char *folder, struct error *err);
