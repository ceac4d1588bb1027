/* The server's keepers: those that wait in pools, and those that it has handed out.
 *
 * The server never reads from a keeper that it will hand over. It peeks to see that CONTROL_READY
 * has come, and leaves that for the client. Only pools_close() blocks, and
 * pools_reap() for a moment after a keeper has been killed.
 */
#pragma once

#include "client/spec.h"
#include "server/demand.h"
#include "template/store.h"
#include "wire/control.h"

#include <poll.h>

#define POOLS_MAX 16
#define KEEPERS_MAX 1024

struct pool {
    const struct tier *tier;
    char template[TEMPLATE_REFERENCE_MAX + 1];
    struct demand demand;
    struct digest_hex image; /* what its sandboxes were started from */
    struct limits limits;    /* and with */
    bool for_sessions;       /* the latest request was for one */
    struct shape wanted;     /* by the latest request */
    unsigned wanted_count;   /* and by how many in a row */
    uint64_t refill_at_ms;
    unsigned failures; /* in a row */
};

enum keeper_state {
    KEEPER_NONE,
    KEEPER_STARTING,
    KEEPER_READY,
    KEEPER_TAKEN,
    KEEPER_LEAVING,
};

struct kept {
    enum keeper_state state;
    pid_t pid;
    int control_fd;    /* while it is in a pool */
    struct pool *pool; /* likewise */
    bool is_spare;     /* it has not rehearsed a run, so the others go first */
};

struct pools {
    const struct home *home;
    const char *ceiling; /* the operator's policy, as JSON; "" if there is none */
    struct limit_bounds bounds;
    uint64_t min_free_bytes; /* what the operator wants left of the host's memory */
    struct pool pools[POOLS_MAX];
    size_t pool_count;
    struct kept keepers[KEEPERS_MAX];
    size_t keeper_end; /* no slot from here on is in use */
};

/* Fails if the tier does not work here or the template does not exist. */
int pools_add(struct pools *pools, const struct tier *tier, const char *template,
              const struct demand *demand, struct error *err);

/* Returns a control socket: of a ready sandbox, else of one that is starting, else of a new one.
 * A pool starts with the shape of the default limits, and takes on another that is asked for
 * several times in a row. */
int pools_take(struct pools *pools, const struct sandbox_spec *spec, bool *ret_ready,
               struct error *err);

/* Starts keepers where they are due, dismisses those that a pool no longer needs, and returns the
 * time by which to come back. */
uint64_t pools_refill(struct pools *pools);

/* Fills one entry for each slot before keeper_end, and takes them back after poll(). */
size_t pools_watch(const struct pools *pools, struct pollfd fds[KEEPERS_MAX]);
void pools_notice(struct pools *pools, const struct pollfd *fds, size_t count);
/* After SIGCHLD. */
void pools_reap(struct pools *pools);

json_t *pools_status(const struct pools *pools);

/* Destroys the pooled sandboxes and waits for that. Those that were handed out carry on. */
void pools_close(struct pools *pools);
