/* What a template runs before its snapshot: the warm interpreter, worker.py, which is handed one
 * script after it; and the template's own warm-up command. */
#pragma once

#include "guest/guest.h"

struct warm {
    pid_t pid; /* 0 when there is none */
    int fd;
    bool shares_heap; /* with the other clones of its snapshot */
    /* A rehearsal unshares most of the heap, and so is left to a fork, which becomes the worker.
     * This is then its parent, which waits in case the claim is for a session. */
    pid_t untouched_pid;
    int untouched_fd;
};

/* Blocks until the worker has run `script`. */
int warm_start(struct warm *warm, struct guest *guest, const char *script, struct error *err);

/* Has the worker, if there is one, write its heap to `fd`, and wait for warm_map_heap(). */
void warm_send_heap(struct warm *warm, int fd);
/* Blocks until the worker, if there is one, has replaced its heap with GUEST_HEAP. */
int warm_map_heap(struct warm *warm, struct error *err);

/* Blocks until the worker, if there is one, has run its warm-up's rehearsal again. */
int warm_rehearse(struct warm *warm, struct error *err);
/* Gives back the memory that a rehearsal has taken, if the heap is shared. */
void warm_undo_rehearsal(struct warm *warm);

/* Turns the worker into the run, and blocks until it is confined. It is then used up. */
int warm_run(struct warm *warm, const struct guest *guest, const char *const *argv,
             const char *const *env, const int stdio[3], pid_t *ret_pid, struct error *err);

/* Forgets the worker. One that is still waiting exits. */
void warm_release(struct warm *warm);

/* Runs the warm-up command as the template's user, and waits for it to succeed. What it leaves
 * running is in the snapshot. */
int warm_up_run(struct guest *guest, const char *command, const char *const *variables,
                struct error *err);
