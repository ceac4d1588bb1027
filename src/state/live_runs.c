#include "state/live_runs.h"

#include "base/clock.h"
#include "client/sandbox.h"
#include "state/keyrings.h"
#include "state/storage.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define STOP_GRACE_S 5
#define STOP_ANSWER_S 5
#define STOP_FLUSH_US 500000
#define REFRESH_S 10
#define ASK_STORE_EVERY_MS 2000
#define TRUSTED_MS 60000 /* as for any sandbox of a node that cannot reach the store */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct live_run *runs;
static bool is_stopping;

/* The caller has the lock. The first reason stands. */
static void end(struct live_run *run, enum ending cause, const char *why)
{
    if (!*run->why.text) {
        run->cause = cause;
        SET_TEXT(run->why.text, why);
    }
    if (run->is_watched)
        shutdown(run->control_fd, SHUT_WR);
}

int live_run_enter(struct live_run *run, struct record *record, int client_fd, struct error *err)
{
    pthread_mutex_lock(&lock);
    if (!is_stopping) {
        *run = (struct live_run){record, client_fd, .next = runs, .control_fd = -1, .wake_fd = -1};
        runs = run;
    }
    pthread_mutex_unlock(&lock);
    return run->record ? 0 : err_set(err, -EAGAIN, "the server is stopping; try again");
}

static int update_keyring(struct live_run *run, struct error *err)
{
    const struct digest_hex before = run->record->keyring;
    AUTO_BUFFER struct buffer keyring = {0};

    if (!keyrings_uses(run->record, NULL))
        return 0;
    int r = keyrings_prepare(run->record, &keyring, err);
    if (r < 0)
        return r == -ECOMM && clock_ms() < run->confirmed_ms + TRUSTED_MS ? 0 : r;
    run->confirmed_ms = clock_ms();
    if (str_equal(before.text, run->record->keyring.text))
        return 0;
    return sandbox_set_keyring(run->control_fd, cursor_over(keyring.data, keyring.len), err);
}

/* Returns whether there is more to watch for. */
static bool attend(struct live_run *run, bool has_hung_up)
{
    eventfd_t requests = 0;
    struct error err;

    eventfd_read(run->wake_fd, &requests);
    pthread_mutex_lock(&lock);
    bool is_watched = run->is_watched;
    if (is_watched && has_hung_up) {
        run->has_hung_up = !*run->why.text;
        end(run, ENDING_KILLED, "its client hung up");
    }
    pthread_mutex_unlock(&lock);
    if (!is_watched || has_hung_up)
        return false;

    int r = update_keyring(run, &err);
    pthread_mutex_lock(&lock);
    if (r < 0) {
        err_wrap(&err, r, "it could not be given a secret's latest value");
        end(run, ENDING_KILLED, err.text);
    }
    /* Another change may have come meanwhile. */
    run->is_stale = poll(&(struct pollfd){run->wake_fd, POLLIN, 0}, 1, 0) > 0;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return r == 0;
}

static void *watch(void *argument)
{
    struct live_run *run = argument;
    bool follows_store = storage->is_shared && keyrings_uses(run->record, NULL);
    struct pollfd fds[] = {{run->client_fd, POLLRDHUP, 0}, {run->wake_fd, POLLIN, 0}};

    do
        TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), follows_store ? ASK_STORE_EVERY_MS : -1));
    while (attend(run, fds[0].revents != 0));
    return NULL;
}

int live_run_watch(struct live_run *run, int control_fd, struct error *err)
{
    /* It is set, since a secret may have changed while the sandbox was starting. */
    AUTO_CLOSE int wake_fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);

    if (wake_fd < 0)
        return err_sys(err, "watch the run");
    pthread_mutex_lock(&lock);
    run->control_fd = control_fd;
    run->wake_fd = wake_fd;
    run->confirmed_ms = clock_ms();
    run->is_watched = !*run->why.text && pthread_create(&run->watcher, NULL, watch, run) == 0;
    bool is_watched = run->is_watched;
    pthread_mutex_unlock(&lock);
    if (!is_watched)
        return err_set(err, -EAGAIN, "the server is short of threads; try again");
    take_fd(&wake_fd);
    return 0;
}

void live_run_unwatch(struct live_run *run)
{
    pthread_mutex_lock(&lock);
    bool was_watched = run->is_watched;
    run->is_watched = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    if (!was_watched)
        return;
    eventfd_write(run->wake_fd, 1);
    pthread_join(run->watcher, NULL);
    close_fd(&run->wake_fd);
}

void live_run_leave(struct live_run *run)
{
    if (!run->record)
        return;
    live_run_unwatch(run);
    pthread_mutex_lock(&lock);
    struct live_run **link = &runs;
    while (*link != run)
        link = &(*link)->next;
    *link = run->next;
    run->record = NULL;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/* The caller has the lock. */
static struct live_run *find(const char *id, const char *owner)
{
    struct live_run *run = runs;

    while (run && !str_equal(run->record->id, id))
        run = run->next;
    return run && (!owner || str_equal(run->record->owner, owner)) ? run : NULL;
}

bool live_runs_kill(const char *id, const char *owner)
{
    pthread_mutex_lock(&lock);
    struct live_run *run = find(id, owner);
    if (run)
        end(run, ENDING_KILLED, "it was killed");
    pthread_mutex_unlock(&lock);
    return run != NULL;
}

bool live_runs_have(const char *id, const char *owner)
{
    pthread_mutex_lock(&lock);
    bool has = find(id, owner) != NULL;
    pthread_mutex_unlock(&lock);
    return has;
}

void live_runs_list(json_t *ids)
{
    pthread_mutex_lock(&lock);
    for (const struct live_run *run = runs; run; run = run->next)
        json_object_set_new(ids, run->record->id, json_true());
    pthread_mutex_unlock(&lock);
}

/* The caller has the lock. It returns once `is_done` holds, or the time is up. */
static void await(bool (*is_done)(const char *owner), const char *owner, int seconds)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += seconds;
    while (!is_done(owner) &&
           pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
}

static bool is_behind(const struct live_run *run, const char *owner)
{
    return run->is_watched && run->is_stale && !*run->why.text &&
           str_equal(run->record->owner, owner);
}

static bool are_current(const char *owner)
{
    const struct live_run *run = runs;

    while (run && !is_behind(run, owner))
        run = run->next;
    return !run;
}

void live_runs_refresh_secrets(const char *owner)
{
    pthread_mutex_lock(&lock);
    for (struct live_run *run = runs; run; run = run->next) {
        if (run->is_watched && *run->record->seed && str_equal(run->record->owner, owner)) {
            run->is_stale = true;
            eventfd_write(run->wake_fd, 1);
        }
    }
    await(are_current, owner, REFRESH_S);
    for (struct live_run *run = runs; run; run = run->next) {
        if (is_behind(run, owner))
            end(run, ENDING_KILLED, "it did not take a secret's latest value in time");
    }
    pthread_mutex_unlock(&lock);
}

static bool have_all_left(const char *owner)
{
    (void)owner;
    return !runs;
}

void live_runs_stop(void)
{
    pthread_mutex_lock(&lock);
    is_stopping = true;
    for (struct live_run *run = runs; run; run = run->next) {
        if (run->is_session)
            end(run, ENDING_HOST_STOPPED, "the server is stopping");
    }
    bool had_runs = runs != NULL;
    await(have_all_left, NULL, STOP_GRACE_S);
    for (struct live_run *run = runs; run; run = run->next)
        end(run, ENDING_HOST_STOPPED, "the server is stopping");
    await(have_all_left, NULL, STOP_ANSWER_S);
    pthread_mutex_unlock(&lock);
    /* A refusal is sent after its run has left, and another thread carries an answer over TLS. */
    usleep(had_runs ? STOP_FLUSH_US : 0);
}
