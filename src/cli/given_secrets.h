/* A policy's secrets, for a server on another host, which cannot read our variables or files. */
#pragma once

#include "policy/policy.h"

/* Reads each one now, and sets "secret_values" in a request for a sandbox. One whose own variable
 * is not set is left to the server's stored secret of that name. */
int given_secrets_put(json_t *request, const struct policy *policy, struct error *err);
