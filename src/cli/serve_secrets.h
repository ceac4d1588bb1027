/* The secrets that a server gives its long-lived sandboxes, from its options to the API's settings.
 */
#pragma once

#include "base/paths.h"
#include "cli/policy_options.h"

struct serve_secrets {
    struct policy_options given; /* by --secret */
    json_t *listed;              /* by the server's policy */
    json_t *owners;
};

void serve_secrets_done(struct serve_secrets *secrets);

int serve_secrets_add_owner(struct serve_secrets *secrets, const char *owner, struct error *err);
/* Moves them out of the JSON of the server's policy, which is then only a ceiling. */
void serve_secrets_take_from(struct serve_secrets *secrets, struct policy *policy);

/* Seals them into `settings`, on a node with its cluster's key. `cluster_file` may be NULL. */
int serve_secrets_seal(const struct serve_secrets *secrets, const struct home *home,
                       const char *cluster_file, json_t *settings, struct error *err);
