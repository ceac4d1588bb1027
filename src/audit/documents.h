/* What the agent has read, as its orchestrator reports it, and where in that a value stands. */
#pragma once

#include "audit/task.h"
#include "policy/tools.h"

/* `content` is any JSON, or NULL for labels alone. Past the task's room for contents only its
 * digest is kept, so that its values come from nowhere. Sets `ret_kept` accordingly. */
int documents_add(struct task *task, const char *source, const json_t *content, unsigned labels,
                  bool *ret_kept, struct error *err);

/* For a monitor: writes a document into a task's folder, under its digest. */
int documents_store(int folder_fd, const void *text, size_t len, struct error *err);

struct traced {
    char *value;
    enum value_kind kind;
    enum origin origin;
    json_t *sources; /* the documents of that origin that hold it */
};

/* Raises each one's origin to the best that the prompt and the documents give it. */
int documents_trace(struct task *task, struct traced *values, size_t count, struct error *err);

/* A string or a number, as it would be written. The caller frees it. */
char *documents_spell(const json_t *value);
