/* Carries a change of a stored secret to the sandboxes that use it.
 *
 * Whoever changes a secret stores it and then looks at the records. Whoever starts a session or
 * changes its rules stores the record and then looks at the secrets. So one of them sees the other.
 */
#pragma once

#include "state/stored_secrets.h"

/* Returns once every sandbox on this host that uses the secret has its present value, or has lost
 * it. The error names one that has not, which rotation_watch() then keeps trying. */
int rotation_spread(const struct stored_secret *secret, struct error *err);
/* For a held record that has just been stored with a new keyring. It logs a failure. */
void rotation_catch_up(struct record *record);
/* The same after a restart, when the server's default secrets may be others too. */
void rotation_take_over(struct record *record);

/* A thread that repeats what has failed, and on a node follows the changes that others make. */
void *rotation_watch(void *unused);
