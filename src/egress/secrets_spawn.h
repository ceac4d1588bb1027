/* Starts cloche-secrets with the caller's variables and folder. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Returns its socket, for the keeper, once it has read every secret of the policy. */
int secrets_spawn(const char *policy, pid_t *ret_pid, struct error *err);
