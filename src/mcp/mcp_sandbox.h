/* One named sandbox of `cloche mcp`, with its snapshots and background commands. It starts when it
 * is first needed, and again if it is lost. One thread uses it at a time, while others may be using
 * other sandboxes.
 *
 * Labels belong to the whole task and only grow, even through a rollback: the model remembers what
 * it has seen, and can carry it from one sandbox to another.
 */
#pragma once

#include "client/ending.h"
#include "client/sandbox_snapshot.h"
#include "mcp/background.h"
#include "mcp/mcp_log.h"
#include "mcp/results.h"

#include <pthread.h>

#define SANDBOX_NAME_MAX 40
#define SNAPSHOTS_MAX 16
#define SNAPSHOT_NAME_MAX 63
#define SNAPSHOT_START "start" /* made again from the inputs, unless one is taken by that name */

/* What a server's sandboxes have in common. */
struct mcp_common {
    const struct home *home;
    /* Its task's log lists the inputs. Its `sandbox` has no log if each is to have its own. */
    const struct run *run;
    char first_id[LOG_ID_BYTES]; /* under which the inputs are listed, once for all */
    pthread_mutex_t lock;        /* for the task, and for these */
    bool first_id_is_taken;
    unsigned labels;        /* that any of them has had */
    char workdir[PATH_MAX]; /* the template's, or "" */
    struct digest_hex image;
};

struct mcp_sandbox {
    struct mcp_common *common;
    char name[SANDBOX_NAME_MAX + 1];
    bool is_abandoned; /* at the end: a thread is still starting it, and nothing will run there */
    /* A copy of the server's, with a log of its own, whose lock then excludes other threads too. */
    struct run run;
    struct mcp_log log;

    struct results *results; /* NULL until it is first started, and once it is closed */
    struct sandbox sandbox;  /* its name is empty if there is none */
    bool was_admitted, lacks_inputs, has_started, failed_to_close;
    size_t denials_told;
    struct background background;
    struct mcp_snapshot {
        char name[SNAPSHOT_NAME_MAX + 1];
        struct sandbox_snapshot saved;
        struct background_marks running;
    } snapshots[SNAPSHOTS_MAX]; /* the latest is last */
    size_t snapshot_count;
};

/* Before the process is confined. Needs mcp_sandbox_done() whatever it returns. */
int mcp_sandbox_init(struct mcp_sandbox *box, struct mcp_common *common, struct error *err);
void mcp_sandbox_done(struct mcp_sandbox *box);

/* Before each use. */
int mcp_sandbox_prepare(struct mcp_sandbox *box, struct error *err);
/* After one: whether the sandbox has died. */
bool mcp_sandbox_is_lost(struct mcp_sandbox *box, enum ending *ret_ending);
/* For one that has. The next use then gets a new one. */
void mcp_sandbox_bury(struct mcp_sandbox *box, enum ending ending);
/* Appends a line for each new denial. */
void mcp_sandbox_tell_denials(struct mcp_sandbox *box, struct buffer *text);

/* Of those that were taken. */
bool mcp_sandbox_has_snapshot(struct mcp_sandbox *box, const char *name);
/* Replaces one of the same name. */
int mcp_sandbox_snapshot(struct mcp_sandbox *box, const char *name, const struct mcp_snapshot **ret,
                         struct error *err);
/* To the latest, if `name` is NULL. After a failure the sandbox is as it was. */
int mcp_sandbox_roll_back(struct mcp_sandbox *box, const char *name,
                          const struct mcp_snapshot **ret, struct error *err);
/* The same, to the inputs as they first were. */
int mcp_sandbox_start_over(struct mcp_sandbox *box, struct error *err);

/* At the end: saves its results for the last time, and makes sure that it adds nothing more to the
 * log. */
int mcp_sandbox_finish(struct mcp_sandbox *box, struct run_report *report, struct error *err);
/* Saves its results for the last time, and frees all that it holds. If they cannot be saved it
 * stays, but only the first time. */
int mcp_sandbox_close(struct mcp_sandbox *box, struct buffer *notes, struct error *err);
