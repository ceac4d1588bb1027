#include "state/hold.h"

#include "client/session_link.h"
#include "state/commands.h"
#include "state/ended.h"
#include "state/storage.h"
#include "state/telemetry.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static json_t *held; /* an object, used as a set */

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

bool hold_is_taken(const char *key)
{
    struct hold hold;

    snprintf(hold.key, sizeof(hold.key), "/%s", key);
    pthread_mutex_lock(&lock);
    bool is_taken = json_object_get(held, hold.key) != NULL;
    pthread_mutex_unlock(&lock);
    return is_taken;
}

static void note_death(const struct record *record)
{
    struct error ignored; /* the keeper's note stays, for the next try */
    int64_t date_ms = 0;

    enum ending cause = ending_find(&this_host.home, record->session, &date_ms);
    ended_add(record, cause, date_ms);
    commands_cut(record, "end");
    telemetry_end(record, cause, date_ms);
    if (storage->remove(record, &ignored) == 0)
        session_end(&this_host.home, record->session);
}

int hold_take(struct hold *hold, const char *id, struct error *err)
{
    hold_key(hold, id);
    int r = storage_load_own(id, &hold->record, err);
    if (r < 0)
        return r;
    if (*hold->record.session && !session_exists(&this_host.home, hold->record.session)) {
        note_death(&hold->record);
        record_done(&hold->record);
    }
    return 0;
}

void hold_release(struct hold *hold)
{
    if (!*hold->key)
        return;
    pthread_mutex_lock(&lock);
    json_object_del(held, hold->key);
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
    record_done(&hold->record);
    *hold = (struct hold){0};
}

void holds_close(void)
{
    pthread_mutex_lock(&lock);
    while (json_object_size(held) > 0)
        pthread_cond_wait(&released, &lock);
}
