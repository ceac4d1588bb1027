#include "api/drain.h"

#include "api/node.h"
#include "state/admission.h"
#include "state/db.h"
#include "state/lifecycle.h"
#include "state/telemetry.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define WORKERS 4
#define PASSES 3
#define AWAIT_STARTS_US 20000

struct pass {
    json_t *ids;
    atomic_size_t next, failures;
};

static void *work(void *argument)
{
    struct pass *pass = argument;
    struct error err;

    for (size_t i; (i = pass->next++) < json_array_size(pass->ids);) {
        AUTO_HOLD(hold);
        const char *id = json_text_at(pass->ids, i);
        int r = hold_take(&hold, id, &err);
        if (r == 0 && record_exists(&hold.record))
            r = lifecycle_evacuate(&hold, &err);
        if (r < 0) {
            telemetry_trouble(id, err.text);
            pass->failures++;
        }
    }
    return NULL;
}

static bool evacuate_all(void)
{
    struct pass pass = {0};
    pthread_t threads[WORKERS - 1];
    struct error ignored;
    size_t count = 0;

    /* The owners take turns, so that one's guests cannot stall until the time is up for all. */
    pass.failures =
        db_run("SELECT id FROM sandboxes ORDER BY row_number() OVER (PARTITION BY owner)",
               json_array(), &pass.ids, &ignored) < 0;
    while (count < ARRAY_LEN(threads) && pthread_create(&threads[count], NULL, work, &pass) == 0)
        count++;
    work(&pass);
    while (count > 0)
        pthread_join(threads[--count], NULL);
    json_decref(pass.ids);
    return pass.failures == 0;
}

void *drain_run(void *done_fd)
{
    bool is_empty = false;
    uint64_t left = 0;
    struct error err;

    while (!admission_is_idle())
        usleep(AWAIT_STARTS_US);
    for (int pass = 0; pass < PASSES && !is_empty; pass++)
        is_empty = evacuate_all();
    if (db_count("SELECT count(*) FROM sandboxes", json_array(), &left, &err) < 0)
        telemetry_trouble(NULL, err.text);
    else if (this_host.cluster && left == 0)
        node_leave();
    eventfd_write(*(int *)done_fd, 1);
    return NULL;
}

void *drain_undo(void *unused)
{
    json_auto_t *ids = NULL;
    struct error err;

    if (db_run("SELECT id FROM sandboxes WHERE doc -> 'moved_end_ms' NOT NULL", json_array(), &ids,
               &err) < 0)
        telemetry_trouble(NULL, err.text);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_text_at(ids, i);
        AUTO_HOLD(hold);
        if (lifecycle_find(&hold, id, &err) < 0)
            telemetry_trouble(id, err.text);
    }
    return unused;
}
