/* The attached sandboxes that the API holds for its clients. None has a stored record: each lasts
 * as long as one request, and ends when its control socket is shut. */
#pragma once

#include "state/record.h"

#include <pthread.h>

struct live_run {
    struct record *record; /* NULL unless it is listed */
    int client_fd;         /* or -1 */
    bool is_session;       /* so it has no end of its own, for which a stopping server could wait */
    /* Read these after live_run_unwatch(). If it was ended from outside, they say why. */
    enum ending cause;
    struct error why;
    bool has_hung_up; /* which is a kill, by its client */

    struct live_run *next;
    bool is_watched;
    bool is_stale; /* a stored secret that it may use has changed */
    int control_fd, wake_fd;
    uint64_t confirmed_ms; /* when its keyring was last known to be current */
    pthread_t watcher;
};

/* -EAGAIN if the server is stopping. The record has an id and an owner, and must outlast the run.
 */
int live_run_enter(struct live_run *run, struct record *record, int client_fd, struct error *err);
/* From now on a thread ends the sandbox if the client hangs up, and keeps its secrets current. That
 * thread changes the record's `keyring`. */
int live_run_watch(struct live_run *run, int control_fd, struct error *err);
/* Before the control socket is closed. */
void live_run_unwatch(struct live_run *run);
/* Once the client has its answer. */
void live_run_leave(struct live_run *run);

/* Returns whether there was such a run. `owner` may be NULL. */
bool live_runs_kill(const char *id, const char *owner);
bool live_runs_have(const char *id, const char *owner);
/* Adds the id of each as a key. */
void live_runs_list(json_t *ids);
/* Waits until each of the owner's runs has the present stored secrets, or has been ended. */
void live_runs_refresh_secrets(const char *owner);
/* Admits no more, gives those that are under way some seconds, and then ends them. */
void live_runs_stop(void);
