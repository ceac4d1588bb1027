/* A grant's budgets. What a sub-task spends counts against each task above it too. */
#pragma once

#include "audit/task.h"

/* -EPERM unless the task may have one more. The caller holds the lock until it has logged that one.
 */
int budget_check_call(struct task *task, const char *tool, struct error *err);
int budget_check_sandbox(struct task *task, struct error *err);

/* Checks, and logs a new sandbox. Releases `fields`. */
int budget_admit_sandbox(struct task *task, unsigned labels, json_t *fields, struct error *err);
