#include "api/recovery.h"

#include "api/db.h"
#include "api/lifecycle.h"
#include "api/saved.h"
#include "api/telemetry.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "base/walk.h"
#include "sandbox/session_link.h"

#define REAP_EVERY_US 250000
#define RETRY_PAUSE_MS 60000
#define TURNS_BETWEEN_ROLL_CALLS 120

static int end_if_unknown(void *records, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    if (session_is_tied(entry->name) && session_exists(&api.home, entry->name))
        return 0;
    for (size_t i = 0; i < json_array_size(records); i++) {
        if (str_equal(record_text(json_array_get(records, i), "live"), entry->name))
            return 0;
    }
    session_end(&api.home, entry->name);
    return 0;
}

int recovery_run(struct error *err)
{
    AUTO_CLOSE int sessions = open_dir_at(api.home.fd, SESSION_FOLDER);
    json_auto_t *records = NULL;
    struct error ignored;

    int r = db_run("SELECT doc FROM sandboxes UNION ALL SELECT doc FROM snapshots", json_array(),
                   &records, err);
    if (r < 0)
        return r;
    walk_dir(sessions, end_if_unknown, records, &ignored);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        AUTO_HOLD(hold);
        if (!*record_text(record, "live"))
            continue;
        hold_take(&hold, record_text(record, "id"));
        if (record_is_running(hold.record)) /* in case it was half way through a pause */
            session_ask(&api.home, record_text(record, "live"), SESSION_RESUME, NULL, NULL,
                        &ignored);
    }
    saved_keep_only(records);
    return 0;
}

static void pause_or_kill(const char *id)
{
    struct error err;
    AUTO_HOLD(hold);

    hold_take(&hold, id);
    if (!hold.record || !record_due_ms(hold.record) || record_due_ms(hold.record) > clock_date_ms())
        return;
    if (!record_is_running(hold.record) || !record_flag(hold.record, "auto_pause")) {
        if (lifecycle_kill(hold.record, &err) == 0)
            telemetry_event(EVENT_EXPIRED, hold.record, NULL);
    } else if (lifecycle_pause(&hold, record_flag(hold.record, "auto_pause_memory"), &err) < 0) {
        /* Its owner wanted it kept, so it runs on. */
        telemetry_event(EVENT_FAILED, hold.record, err.text);
        json_object_set_new(hold.record, "end_ms", json_integer(clock_date_ms() + RETRY_PAUSE_MS));
        record_store(hold.record, false, &err);
    }
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *attended; /* the ids that have a thread, as an object's keys */

static void *attend(void *argument)
{
    AUTO_FREE char *id = argument;

    pause_or_kill(id);
    pthread_mutex_lock(&lock);
    json_object_del(attended, id);
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* On a thread of its own, so that a guest that stalls its pause delays no other sandbox's end. */
static void attend_once(const char *id)
{
    char *copy = strdup(id);

    pthread_mutex_lock(&lock);
    attended = attended ?: json_object();
    if (copy && !json_object_get(attended, id) && thread_start(attend, copy))
        json_object_set_new(attended, id, json_true());
    else
        free(copy);
    pthread_mutex_unlock(&lock);
}

void *recovery_reap(void *unused)
{
    struct error ignored;

    for (unsigned turn = 1;; turn++) {
        json_auto_t *records = NULL;
        /* Now and then all of them, to notice those that have died. */
        int64_t now_ms = clock_date_ms(),
                until_ms = turn % TURNS_BETWEEN_ROLL_CALLS ? now_ms : INT64_MAX;
        db_run("SELECT doc FROM sandboxes WHERE due_ms <= ?",
               json_pack("[I]", (json_int_t)until_ms), &records, &ignored);
        for (size_t i = 0; i < json_array_size(records); i++) {
            const json_t *record = json_array_get(records, i);
            const char *live = record_text(record, "live");
            if (record_due_ms(record) <= now_ms || (*live && !session_exists(&api.home, live)))
                attend_once(record_text(record, "id"));
        }
        usleep(REAP_EVERY_US);
    }
    return unused;
}
