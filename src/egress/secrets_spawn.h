/* Starts cloche-secrets with the caller's variables and folder. */
#pragma once

#include "base/error.h"

/* Returns its socket, for the proxy, once it has read every secret of the policy. */
int secrets_spawn(const char *policy, struct error *err);
