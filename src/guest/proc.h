/* The guest's processes, from /proc. */
#pragma once

#include "base/buffer.h"

struct proc {
    pid_t pid, parent, group, session;
    uint64_t ticks; /* of CPU time, with that of the children that it has reaped */
    uint64_t resident_bytes;
};

/* Returns whether there is such a process. */
bool proc_read(pid_t pid, struct proc *ret);
/* Fills `list` with struct proc, and returns how many there are. */
size_t proc_list(struct buffer *list);
/* Far quicker, since it reads nothing of each. */
size_t proc_count(void);
