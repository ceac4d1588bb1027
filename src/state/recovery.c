#include "state/recovery.h"

#include "base/clock.h"
#include "base/thread.h"
#include "client/session_link.h"
#include "state/commands.h"
#include "state/db.h"
#include "state/ended.h"
#include "state/idleness.h"
#include "state/lifecycle.h"
#include "state/network_change.h"
#include "state/rotation.h"
#include "state/saved_state.h"
#include "state/signers.h"
#include "state/startup.h"
#include "state/storage.h"
#include "state/telemetry.h"

#define REAP_EVERY_US 250000
#define RETRY_MS 60000
#define TURNS_BETWEEN_CHECKS 120
#define SAVED_AT_ONCE 64

/* `needed` has, as keys, the sessions, saved folders and runtime copies that records name. */
static int remove_all_but(json_t *needed, struct error *err)
{
    json_auto_t *sessions = json_array();
    json_auto_t *names = json_array();
    const char *name;
    json_t *unused;

    int r = session_list(&this_host.home, sessions, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        name = json_string_value(json_array_get(sessions, i));
        if (!json_object_get(needed, name))
            session_end(&this_host.home, name);
    }
    json_object_foreach (needed, name, unused) {
        if (json_array_append_new(names, json_string(name)) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    saved_sweep_except(&this_host.home, names);
    return 0;
}

static int note_needs(const struct record *record, json_t *needed, struct error *err)
{
    const char *const names[] = {record->session, record->saved.folder, record->runtime_copy.text};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (*names[i] && json_object_set_new(needed, names[i], json_true()) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

static int take_over(const struct record *record, struct error *err)
{
    AUTO_HOLD(hold);

    if (record->state == RECORD_SNAPSHOT)
        return 0;
    startup_adopt_log(record);
    int r = signers_add(record, err);
    if (r < 0 || !*record->session)
        return r;
    if (record_is_running(record)) {
        commands_recover(record);
        idleness_note_start(record->id);
    }
    r = hold_take(&hold, record->id, err);
    if (r < 0)
        return r;
    lifecycle_reconcile(&hold.record);
    if (network_change_settle(&hold.record, err) < 0)
        telemetry_trouble(record->id, err->text);
    rotation_take_over(&hold.record);
    return 0;
}

int recovery_run(struct error *err)
{
    json_auto_t *needed = json_object();
    json_auto_t *docs = NULL;
    bool knows_all_needs = true;

    int r = db_run("SELECT doc FROM sandboxes UNION ALL SELECT doc FROM snapshots", json_array(),
                   &docs, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(docs); i++) {
        AUTO_RECORD(record);
        /* The others are still served, and nothing is removed that this one may need. */
        if (record_read(json_array_get(docs, i), &record, err) < 0) {
            telemetry_trouble(NULL, err->text);
            knows_all_needs = false;
            continue;
        }
        r = note_needs(&record, needed, err);
        if (r < 0)
            return r;
        r = take_over(&record, err);
        if (r < 0)
            return err_wrap(err, r, "take over the sandbox %s", record.id);
    }
    return knows_all_needs ? remove_all_but(needed, err) : 0;
}

/* Returns whether the next try is noted in its record, if one is needed. */
static bool pause_or_kill(const char *id)
{
    struct error err;
    AUTO_HOLD(hold);
    int r;

    if (hold_take(&hold, id, &err) < 0) {
        telemetry_trouble(id, err.text);
        return false;
    }
    if (!record_is_due(&hold.record, clock_date_ms()))
        return true;
    bool pauses = record_seems_running(&hold.record) && hold.record.auto_pause;
    if (pauses)
        r = lifecycle_pause(&hold, hold.record.auto_pause_memory, &err);
    else
        r = lifecycle_end(&hold.record, ENDING_EXPIRED, &err);
    if (r == 0)
        return true;
    telemetry_event(EVENT_FAILED, &hold.record, err.text);
    if (!pauses)
        return false;
    /* Its owner wanted it kept, so it runs on. */
    hold.record.end_ms = clock_date_ms() + RETRY_MS;
    return storage->put(&hold.record, false, &err) == 0;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *attended; /* the ids that have a thread, as an object's keys */

static void *attend(void *argument)
{
    AUTO_FREE char *id = argument;

    if (!pause_or_kill(id))
        sleep(RETRY_MS / 1000); /* still in `attended`, so that no other thread tries */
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

void recovery_find_deaths(void)
{
    json_auto_t *sessions = NULL; /* by the sandbox's id */
    struct error ignored;
    json_t *session;
    const char *id;

    db_get("SELECT json_group_object(id, doc ->> 'live') AS doc FROM sandboxes "
           "WHERE state != 'hibernated' AND doc -> 'live' NOT NULL",
           json_array(), &sessions, &ignored);
    json_object_foreach (sessions, id, session) {
        AUTO_HOLD(hold);
        if (!session_exists(&this_host.home, json_string_value(session) ?: ""))
            hold_take(&hold, id, &ignored);
    }
}

/* A keeper writes its note just before it goes, so each change counts for two turns. */
static bool has_new_endings(void)
{
    static uint64_t seen[2];
    uint64_t latest = ending_latest(&this_host.home);
    bool is_new = latest != seen[1];

    seen[1] = seen[0];
    seen[0] = latest;
    return is_new;
}

void *recovery_notice_deaths(void *unused)
{
    for (unsigned turn = 0;; turn++) {
        /* A keeper that is killed leaves no note. */
        bool is_routine = turn % TURNS_BETWEEN_CHECKS == 0;
        if (has_new_endings() || is_routine)
            recovery_find_deaths();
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
        /* Thousands of saved ones can fall due together. No guest stalls those, so they queue. */
        db_run("SELECT id FROM sandboxes WHERE due_ms <= ?1 AND state = 'running' UNION ALL "
               "SELECT * FROM (SELECT id FROM sandboxes WHERE due_ms <= ?1 AND state != 'running' "
               "ORDER BY due_ms LIMIT ?2)",
               json_pack("[I, i]", (json_int_t)clock_date_ms(), SAVED_AT_ONCE), &ids, &ignored);
        for (size_t i = 0; i < json_array_size(ids); i++)
            attend_once(json_text_at(ids, i));
        usleep(REAP_EVERY_US);
    }
    return unused;
}
