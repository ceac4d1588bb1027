/* A tether is the one connection over which a `cloche run` or `cloche mcp` on another host holds
 * its sandboxes.
 *
 *     command ── cloche-remote ══ wire/tunnel.h ══ cloche-api ── its monitor ── keepers
 *
 * The command makes the requests that it would make of a monitor of its own, and we stand in for
 * that monitor. It has only a key, so its sandboxes are all of the order that it began with, and it
 * can name none but those. They end with the connection.
 */
#pragma once

#include "api/attached.h"
#include "client/sandbox_snapshot.h"
#include "egress/keyring.h"
#include "monitor/monitor.h"

#include <pthread.h>

#define TETHER_SANDBOXES_MAX 16
#define TETHER_SNAPSHOTS_MAX 144

/* What a sandbox runs on. A rollback has two for a while. */
struct tether_machine {
    enum {
        MACHINE_NONE,
        MACHINE_OPENING,
        MACHINE_OPEN,
        MACHINE_CLOSING,
    } state;
    struct sandbox sandbox;
    char name[SESSION_NAME_DIGITS + 1]; /* this and the next outlast it */
    enum ending ending;
    uint64_t opened_ms;
    bool is_dismissed;
};

struct tether_sandbox {
    struct attached attached;
    struct tether_machine machines[2];
    json_t *commands; /* that have no result yet: the mark of each, by the client's number */
    bool has_run, is_ending, has_ended;
};

struct tether {
    const struct client *client;
    json_t *order; /* as attached_settle() takes it */
    bool is_session;
    struct buffer facts;
    char seed[KEYRING_SEED_DIGITS + 1]; /* so that all its sandboxes have the same placeholders */

    pthread_mutex_t lock; /* for the rest, and all that it points to */
    pthread_cond_t changed;
    unsigned threads;
    struct tether_sandbox *sandboxes[TETHER_SANDBOXES_MAX];
    struct sandbox_snapshot snapshots[TETHER_SNAPSHOTS_MAX]; /* one with no folder is free */
    char first_id[ID_DIGITS + 1];
    struct error log_failure; /* the first entry that a task's log did not take */
    struct packet receipt;
    bool is_over;
};

static inline struct tether *tether_of(const struct monitor_call *call)
{
    return (struct tether *)call->grant->context;
}

static inline void tether_unlock(struct tether **tether)
{
    pthread_cond_broadcast(&(*tether)->changed);
    pthread_mutex_unlock(&(*tether)->lock);
}

/* Has the lock until the end of the block. */
#define TETHER_LOCKED(which)                                    \
    AUTO(tether_unlock) struct tether *locked_tether = (which); \
    pthread_mutex_lock(&locked_tether->lock)

/* These two need the lock. They return NULL if there is none. */
static inline struct tether_sandbox *tether_find(const struct tether *tether, const char *id)
{
    for (size_t i = 0; i < TETHER_SANDBOXES_MAX; i++) {
        struct tether_sandbox *box = tether->sandboxes[i];
        if (box && !box->is_ending && str_equal(box->attached.record.id, id))
            return box;
    }
    return NULL;
}

static inline struct tether_machine *
tether_find_machine(const struct tether *tether, const char *name, struct tether_sandbox **ret_box)
{
    for (size_t i = 0; *name && i < TETHER_SANDBOXES_MAX; i++) {
        struct tether_sandbox *box = tether->sandboxes[i];
        for (size_t j = 0; box && j < ARRAY_LEN(box->machines); j++) {
            *ret_box = box;
            if (str_equal(box->machines[j].name, name))
                return &box->machines[j];
        }
    }
    return NULL;
}

#define TETHER_HAS_ENDED "the sandbox was not found: it has ended"
