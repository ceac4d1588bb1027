#include "state/record.h"

#include "state/db.h"
#include "state/ended.h"
#include "state/remote_records.h"
#include "api/signed_urls.h"
#include "state/telemetry.h"
#include "client/session_link.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static json_t *held; /* an object, used as a set */

const char *record_text(const json_t *record, const char *key)
{
    return json_get_text(record, key, "");
}

bool record_flag(const json_t *record, const char *key)
{
    return json_is_true(json_object_get(record, key));
}

bool record_is_running(const json_t *record)
{
    return str_equal(record_text(record, "state"), "running");
}

bool record_is_moved(const json_t *record)
{
    return json_object_get(record, "moved_end_ms") != NULL;
}

int record_set_policy(json_t *record, json_t *policy, struct error *err)
{
    AUTO_POLICY struct policy parsed = {0};
    AUTO_FREE char *text = NULL;
    struct json_place place;

    int r = policy_parse(&parsed, policy, &place, err) ?: policy_dump(&parsed, &text, err);
    if (r == 0)
        json_object_set_new(record, "policy", json_string(text));
    return r;
}

int64_t record_due_ms(const json_t *record)
{
    int64_t retention_s = json_get_int(record, "retention_s");

    if (record_is_running(record))
        return json_get_int(record, "end_ms");
    return retention_s && !record_is_moved(record)
               ? json_get_int(record, "paused_ms") + 1000 * retention_s
               : 0;
}

int record_load(const char *id, json_t **ret_record, struct error *err)
{
    return db_get("SELECT doc FROM sandboxes WHERE id = ?", json_pack("[s]", id), ret_record, err);
}

int record_store(json_t *record, bool durably, struct error *err)
{
    static const char sql[] =
        "INSERT INTO sandboxes VALUES (?1, ?2, ?3, ?4, nullif(?5, 0), ?6) ON CONFLICT (id) DO UPDATE "
        "SET state = ?3, started_ms = ?4, due_ms = nullif(?5, 0), doc = ?6";

    if (json_object_get(record, "etag"))
        return remote_records_update(record, err);
    json_t *row =
        json_pack("[s, s, s, I, I, O]", record_text(record, "id"), record_text(record, "owner"),
                  record_text(record, "state"), json_get_int(record, "started_ms"),
                  (json_int_t)record_due_ms(record), record);

    return durably ? db_run_durably(sql, row, err) : db_run(sql, row, NULL, err);
}

int record_delete(const json_t *record, struct error *err)
{
    static const char sql[] = "DELETE FROM sandboxes WHERE id = ?";

    int r = api.cluster && (json_object_get(record, "etag") || record_flag(record, "unsettled"))
                ? remote_records_delete(record, err)
                : 0;
    if (r < 0)
        return r;
    json_t *id = json_pack("[s]", record_text(record, "id"));
    r = record_is_running(record) ? db_run(sql, id, NULL, err) : db_run_durably(sql, id, err);
    if (r == 0)
        signed_urls_remove_signer(record_text(record, "id"));
    return r;
}

void hold_key(struct hold *hold, const char *key)
{
    snprintf(hold->key, sizeof(hold->key), "/%s", key);
    pthread_mutex_lock(&lock);
    held = held ?: json_object();
    while (json_object_get(held, hold->key))
        pthread_cond_wait(&released, &lock);
    json_object_set_new_nocheck(held, hold->key, json_true());
    pthread_mutex_unlock(&lock);
}

int hold_take(struct hold *hold, const char *id, struct error *err)
{
    struct error ignored;

    hold_key(hold, id);
    int r = record_load(id, &hold->record, err);
    const char *live = record_text(hold->record, "live");
    if (*live && !session_exists(&api.home, live)) {
        int64_t date_ms = 0;
        enum ending ending = ending_find(&api.home, live, &date_ms);
        ended_add(hold->record, ending, date_ms);
        telemetry_event(EVENT_LOST, hold->record, ending_name(ending));
        if (record_delete(hold->record, &ignored) == 0)
            session_end(&api.home, live);
        json_decref(hold->record);
        hold->record = NULL;
    }
    return r;
}

void hold_release(struct hold *hold)
{
    if (!*hold->key)
        return;
    pthread_mutex_lock(&lock);
    json_object_del(held, hold->key);
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
    json_decref(hold->record);
    *hold = (struct hold){0};
}

void holds_close(void)
{
    pthread_mutex_lock(&lock);
    while (json_object_size(held) > 0)
        pthread_cond_wait(&released, &lock);
}
