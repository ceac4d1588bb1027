/* Cuts the streams of a key that has been revoked, and of a console's session that has ended. */
#pragma once

#include "api/api.h"

#include <sys/queue.h>

/* -ENOKEY if it no longer holds. */
int revocation_check(const struct credential *credential, struct error *err);

struct revocable {
    const struct client *client; /* NULL unless it is being watched */
    uint64_t checked_ms;
    LIST_ENTRY(revocable) link;
};

#define AUTO_REVOCABLE(name) AUTO(revocation_forget) struct revocable name = {0}

/* Until it is forgotten, the client's socket is shut down if its credential stops holding. A
 * handler that waits must therefore watch that socket. */
void revocation_watch(struct revocable *revocable, const struct client *client);
void revocation_forget(struct revocable *revocable);

/* A thread. */
void *revocation_run(void *unused);
