/* Starting a program in the guest, and the environment that it gets. */
#pragma once

#include "guest/guest.h"

/* The user's identity, the template's variables and then `overrides`; later ones win. The caller
 * frees the array, which borrows its strings. NULL when out of memory. */
const char **spawn_environment(const struct guest *guest, const char *const *overrides);
/* The last value that a list of NAME=VALUE gives the name, or NULL. The list may be NULL. */
const char *spawn_find_variable(const char *const *list, const char *name);

struct spawn {
    const char *const *argv;
    const char *const *env;
    const int *stdio;   /* three descriptors */
    bool confined;      /* as the workload; otherwise as root, for the warm-up */
    const char *folder; /* NULL or "" for the workload's home */
};

/* Returns 0 once the program runs, a positive errno if it cannot be run, and a negative one if the
 * agent's own part failed. */
int spawn_program(const struct guest *guest, const struct spawn *spawn, pid_t *ret_pid,
                  struct error *err);
