/* What a step is given for its secrets, and how that is kept out of its layer. */
#pragma once

#include "base/json.h"
#include "client/sandbox.h"
#include "egress/placeholder.h"

/* The placeholder for a secret mount. `secrets` is the plan's. If it has none for that id, the
 * error says how to give one. */
int step_secrets_find(const json_t *secrets, struct cursor keyring, const char *id,
                      struct placeholder *ret, struct error *err);

/* Before its files are copied: takes the proxy's authority out of them. */
int step_secrets_withdraw_trust(const struct sandbox *sandbox, struct error *err);

/* Afterwards: overwrites each placeholder that the step has written, and says so. `secrets` is the
 * plan's. */
int step_secrets_erase(int layer_fd, const json_t *secrets, struct cursor keyring,
                       struct error *err);
