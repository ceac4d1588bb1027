/* For a server whose sandboxes cannot outlive it: pausing them all as it stops, to run again on
 * another node or at its next start. */
#pragma once

/* A thread. `done_fd` points to an eventfd, which it raises at the end. */
void *drain_run(void *done_fd);

/* A thread. Wakes those that the last server's drain left on this host. */
void *drain_undo(void *unused);
