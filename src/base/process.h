/* Starting programs on the host. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

enum process_flags {
    PROCESS_DETACH = 1, /* in a session of its own, beyond the reach of the terminal's signals */
};

/* Starts argv[0], found on PATH, with default signal handling and no descriptors but `stdio`.
 * A negative entry in `stdio` stands for /dev/null. */
int process_start(const char *const *argv, const int stdio[3], unsigned flags, pid_t *ret_pid,
                  struct error *err);

/* Waits for the child, and fails unless its exit status is 0. */
int process_finish(pid_t pid, const char *name, struct error *err);

/* One of Cloche's own programs, whose standard output is the reason for its failure. */
struct helper {
    pid_t pid;
    int reason_fd;
};

/* If this succeeds, it needs helper_finish(). */
int helper_start(struct helper *helper, const char *const *argv, int in_fd, int log_fd,
                 unsigned flags, struct error *err);
int helper_finish(struct helper *helper, const char *name, struct error *err);

/* Raises the soft limit on descriptors to the hard one, and returns that. */
uint64_t process_raise_file_limit(void);

/* Gives every signal its default action and unblocks it, as a program expects after exec. */
void process_reset_signals(void);

/* The caller's effective capabilities, as a mask. Returns -1 and sets errno on failure. */
int process_capabilities(uint64_t *ret_mask);

/* Keeps any program that the caller executes from having a capability outside the mask `kept`,
 * even as root or through a set-user-id file. Returns -1 and sets errno on failure. */
int process_bound_privileges(uint64_t kept);

/* Blocks the signals in `numbers`, which ends with 0, and returns a non-blocking signalfd. */
int process_watch_signals(const int *numbers, struct error *err);
