/* Calls a function in a child process, so that a privileged caller need not parse hostile bytes. */
#pragma once

#include "base/buffer.h"
#include "jail/privilege.h"

#define CHILD_ANSWER_MAX_BYTES (96 * MIB) /* more than the statement of a whole log */

struct child_job {
    const char *name; /* for errors */
    /* Runs in the child, which has a copy of the caller's memory. */
    int (*work)(void *context, struct buffer *answer, struct error *err);
    void *context;
    /* It keeps these and the standard three, and the caller's others are closed. -1 is skipped. */
    const int *fds;
    size_t fd_count;
    /* NULL if `work` is trusted, or drops its privileges by itself. */
    const struct privilege_spec *confinement;
};

/* Blocks, and returns what `work` returned, with its error. The answer is as hostile as what the
 * child has read, so take it through a cursor. `answer` may be NULL. The caller must have one
 * thread. The child dies with it. */
int child_call(const struct child_job *job, struct buffer *answer, struct error *err);
