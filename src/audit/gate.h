/* The check on an orchestrator's own tool calls. Cloche does not make them: it only answers. */
#pragma once

#include "audit/approvals.h"

/* Judges a call under the task's grant and each one above it, and logs that. An `ask` is allowed if
 * it spends an approval. While `approval` is pending, the same call may be put again. */
int gate_check(struct task *task, const char *tool, json_t *arguments, struct approval *approval,
               json_t **ret_answer, struct error *err);
