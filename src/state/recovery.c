#include "state/recovery.h"

#include "state/db.h"
#include "state/ended.h"
#include "state/lifecycle.h"
#include "state/network_change.h"
#include "state/saved_state.h"
#include "api/signed_urls.h"
#include "state/telemetry.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "base/walk.h"
#include "client/session_link.h"

#define REAP_EVERY_US 250000
#define RETRY_MS 60000
#define TURNS_BETWEEN_ROLL_CALLS 120

static int end_if_unknown(void *records, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    if (session_is_attached(entry->name) && session_exists(&api.home, entry->name))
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
    AUTO_CLOSE int endings = open_dir_at(api.home.fd, ENDING_FOLDER);
    json_auto_t *records = NULL;
    struct error ignored;

    int r = db_run("SELECT doc FROM sandboxes UNION ALL SELECT doc FROM snapshots", json_array(),
                   &records, err);
    if (r < 0)
        return r;
    walk_dir(sessions, end_if_unknown, records, &ignored);
    walk_dir(endings, end_if_unknown, records, &ignored);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        AUTO_HOLD(hold);
        if (json_object_get(record, "name")) /* a snapshot's */
            continue;
        r = signed_urls_add_signer(record, err);
        if (r < 0)
            return r;
        if (!*record_text(record, "live"))
            continue;
        r = hold_take(&hold, record_text(record, "id"), err);
        if (r < 0)
            return r;
        lifecycle_reconcile(hold.record);
        if (hold.record && network_change_settle(hold.record, err) < 0)
            telemetry_trouble(record_text(record, "id"), err->text);
    }
    saved_keep_only(records);
    return 0;
}

/* Returns whether the next try is noted in its record, if one is needed. */
static bool pause_or_kill(const char *id)
{
    struct error err;
    AUTO_HOLD(hold);

    if (hold_take(&hold, id, &err) < 0) {
        telemetry_trouble(id, err.text);
        return false;
    }
    if (!hold.record || !record_due_ms(hold.record) || record_due_ms(hold.record) > clock_date_ms())
        return true;
    bool pauses = record_is_running(hold.record) && record_flag(hold.record, "auto_pause");
    int r = pauses ? lifecycle_pause(&hold, record_flag(hold.record, "auto_pause_memory"), &err)
                   : lifecycle_end(hold.record, ENDING_EXPIRED, &err);
    if (r == 0)
        return true;
    telemetry_event(EVENT_FAILED, hold.record, err.text);
    if (!pauses)
        return false;
    /* Its owner wanted it kept, so it runs on. */
    json_object_set_new(hold.record, "end_ms", json_integer(clock_date_ms() + RETRY_MS));
    return record_store(hold.record, false, &err) == 0;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *attended; /* the ids that have a thread, as an object's keys */

static void *attend(void *argument)
{
    AUTO_FREE char *id = argument;

    if (!pause_or_kill(id))
        sleep(RETRY_MS / 1000); /* with its place, so that no other thread tries meanwhile */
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

void recovery_call_roll(void)
{
    json_auto_t *records = NULL;
    struct error ignored;

    db_run(
        "SELECT json_object('id', id, 'live', doc ->> 'live') AS doc FROM sandboxes WHERE doc -> 'live' NOT NULL",
        json_array(), &records, &ignored);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        AUTO_HOLD(hold);
        if (!session_exists(&api.home, record_text(record, "live")))
            hold_take(&hold, record_text(record, "id"), &ignored);
    }
}

/* A keeper writes its note just before it goes, so each change counts for two turns. */
static bool has_new_endings(void)
{
    static struct timespec seen[2];
    struct stat folder = {0};

    fstatat(api.home.fd, ENDING_FOLDER, &folder, 0);
    bool is_new = memcmp(&seen[1], &folder.st_mtim, sizeof(seen[1])) != 0;
    seen[1] = seen[0];
    seen[0] = folder.st_mtim;
    return is_new;
}

void *recovery_notice_deaths(void *unused)
{
    for (unsigned turn = 0;; turn++) {
        /* A keeper that is killed leaves no note. */
        bool is_routine = turn % TURNS_BETWEEN_ROLL_CALLS == 0;
        if (has_new_endings() || is_routine)
            recovery_call_roll();
        if (is_routine)
            ended_prune();
        usleep(REAP_EVERY_US);
    }
    return unused;
}

void *recovery_reap(void *unused)
{
    struct error ignored;

    for (;;) {
        json_auto_t *ids = NULL;
        db_run("SELECT id FROM sandboxes WHERE due_ms <= ?",
               json_pack("[I]", (json_int_t)clock_date_ms()), &ids, &ignored);
        for (size_t i = 0; i < json_array_size(ids); i++)
            attend_once(json_string_value(json_array_get(ids, i)) ?: "");
        usleep(REAP_EVERY_US);
    }
    return unused;
}
