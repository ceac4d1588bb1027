/* Keeps what a step was given for its secrets out of its layer. */
#pragma once

#include "base/json.h"
#include "client/sandbox.h"

/* Before its files are copied: takes the proxy's authority out of them. */
int step_secrets_withdraw_trust(const struct sandbox *sandbox, struct error *err);

/* Afterwards: overwrites each placeholder that the step has written, and says so. `secrets` is the
 * plan's. */
int step_secrets_erase(int layer_fd, const json_t *secrets, struct cursor keyring,
                       struct error *err);
