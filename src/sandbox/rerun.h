/* A task as its log's "command" entry, and back again. */
#pragma once

#include "sandbox/task.h"

/* `labels` are those that it starts with. */
json_t *rerun_describe(const struct task *task, unsigned labels);

/* Fills a default `task` from that entry and its sandbox's, into which it then points. Its policy
 * and its folder for artifacts are left to the caller. The inputs are those that are in `folder`
 * under their names in the sandbox, or where they were if that is NULL. */
int rerun_load(struct task *task, const json_t *sandbox, const json_t *command, const char *folder,
               struct error *err);
