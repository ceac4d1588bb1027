/* The keeper's hold on cloche-secrets, which outlives each proxy. The keeper opens no seal, and
 * sees no value. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

/* All zero has no secrets, and no process. */
struct secrets_holder {
    bool live; /* `fd` is open */
    int fd;
    pid_t pid;       /* 0 if the client started it, and then it cannot be replaced */
    bool is_clients; /* it has the secrets of the client's policy */
    struct buffer keyring;
    bool is_loaded;       /* the process has that keyring */
    bool guards_hosts;    /* there is a secret or a rule */
    json_t *placeholders; /* the guest's variables */
};

/* Takes over the socket of one that the client has started. */
void secrets_holder_adopt(struct secrets_holder *holder, int fd);
void secrets_holder_done(struct secrets_holder *holder);

/* Keeps a copy, for secrets_holder_load(). */
void secrets_holder_set(struct secrets_holder *holder, struct cursor keyring);
/* Puts the keyring in force, unless it is. `ret_needs_proxy` says that more than values changed, so
 * that a running proxy must be replaced. After a failure no earlier value is served. */
int secrets_holder_load(struct secrets_holder *holder, bool *ret_needs_proxy, struct error *err);

bool secrets_holder_has_died(const struct secrets_holder *holder);

/* Returns a socket for a new proxy. The last one's is closed. */
int secrets_holder_attach(struct secrets_holder *holder, struct error *err);
/* Passes on the socket of a SESSION_SEARCH, if there are secrets. It does not wait. */
void secrets_holder_search(const struct secrets_holder *holder, int fd);
