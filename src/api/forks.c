#include "api/forks.h"

#include "api/settings.h"
#include "api/tokens.h"
#include "api/views.h"
#include "client/saved.h"
#include "net/listener.h"
#include "state/admission.h"
#include "state/lifecycle.h"
#include "state/telemetry.h"

#include <pthread.h>
#include <sched.h>

struct forks {
    const json_t *settings;
    const struct record *origin;
    size_t count, workers;
    atomic_size_t next;
    json_t *results[FORKS_MAX];
};

static int start(const struct forks *forks, struct record *record, struct error *err)
{
    int r = lifecycle_copy_snapshot(forks->origin, record, err);
    if (r < 0)
        return r;
    r = settings_set_timeout(forks->settings, record, err);
    if (r < 0)
        return r;
    r = lifecycle_create(record, traffic_token_is_needed(record), err);
    if (r < 0)
        return r;
    telemetry_log_fork(forks->origin, record->id);
    return 0;
}

/* A sandbox that has all but started counts twice against a quota. So only a copy that starts alone
 * takes a lack of room as final, and any other returns NULL. */
static json_t *result_of_start(const struct forks *forks, bool is_alone)
{
    AUTO_RECORD(record);
    struct error err;

    int r = start(forks, &record, &err);
    if (r == -EAGAIN && !is_alone)
        return NULL;
    if (r < 0)
        return json_pack("{s:{s:i, s:o}}", "error", "code", listener_status(r), "message",
                         json_text(err.text));
    return json_pack("{s:o}", "sandbox", view_handle(&record));
}

/* The host's free memory does not yet show the copies that are starting. */
static bool has_memory_for_all_workers(const struct forks *forks)
{
    return admission_spare_memory() / forks->workers >= forks->origin->limits.memory_bytes;
}

static void *work(void *argument)
{
    struct forks *forks = argument;

    for (size_t i; has_memory_for_all_workers(forks) && (i = forks->next++) < forks->count;) {
        forks->results[i] = result_of_start(forks, false);
        if (!forks->results[i])
            break;
    }
    return NULL;
}

/* A start spends part of its time waiting, so there is one more than the host has CPUs. */
static size_t count_workers(size_t copies)
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0) /* it has too many for the set */
        return MIN(copies, SAVED_FORKS_AT_ONCE);
    return MIN(copies, MIN((size_t)CPU_COUNT(&cpus) + 1, SAVED_FORKS_AT_ONCE));
}

static void start_together(struct forks *forks)
{
    pthread_t threads[SAVED_FORKS_AT_ONCE];
    size_t count = 0;

    while (count + 1 < forks->workers && pthread_create(&threads[count], NULL, work, forks) == 0)
        count++;
    work(forks);
    while (count > 0)
        pthread_join(threads[--count], NULL);
}

json_t *forks_start(const json_t *settings, const struct record *origin, size_t count)
{
    struct forks forks = {
        .settings = settings,
        .origin = origin,
        .count = count,
        .workers = count_workers(count),
    };
    json_t *results = json_array();
    size_t started = 0;

    if (forks.workers > 1)
        start_together(&forks);
    for (size_t i = 0; i < count; i++) {
        json_t *result = forks.results[i] ?: result_of_start(&forks, true);
        if (json_object_get(result, "sandbox"))
            json_array_insert_new(results, started++, result);
        else
            json_array_append_new(results, result);
    }
    return results;
}
