/* Stored secrets in a cluster's store, at values/OWNER/NAME, and a node's copy of them. */
#pragma once

#include "state/stored_secrets.h"

/* Hides the table `secrets` of state.db behind one in memory. Call it once, after db_open(). */
int remote_secrets_init(struct error *err);
/* Brings an owner's part of that table up to date. */
int remote_secrets_refresh(const char *owner, struct error *err);
int remote_secrets_forget_all(struct error *err);

/* -ESTALE if another node has changed the secret since it was read, or has taken its name. */
int remote_secrets_put(const struct stored_secret *secret, struct error *err);
int remote_secrets_remove(const struct stored_secret *secret, struct error *err);
