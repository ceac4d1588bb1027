/* Starts the program that a call describes, as its user, in a session of its own. */
#pragma once

#include "guest/envd/call.h"

/* `stdio` is three pipes, or three times a terminal. The caller's threads may be running. */
int launch_program(const struct call *call, const int stdio[3], bool is_terminal, pid_t *ret_pid,
                   struct error *err);

/* Signals a process, all of its session, and all that descend from those. */
void launch_signal_tree(const struct guest *guest, pid_t pid, int number);
