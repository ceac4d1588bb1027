#include "state/rotation.h"

#include "base/clock.h"
#include "state/db.h"
#include "state/hold.h"
#include "state/keyrings.h"
#include "state/live_runs.h"
#include "state/remote_secrets.h"
#include "state/storage.h"
#include "state/telemetry.h"

#define WATCH_EVERY_S 2
/* For so long a node that cannot reach the store takes it that nothing has been revoked. */
#define TRUSTED_MS 60000

static atomic_bool has_work; /* for rotation_watch() */

/* `owner` may be NULL. */
static int list_sandboxes(const char *owner, json_t **ret_ids, struct error *err)
{
    return db_run("SELECT id FROM sandboxes WHERE (?1 IS NULL OR owner = ?1) "
                  "AND state != 'hibernated' "
                  "AND doc -> 'seed' NOT NULL AND doc -> 'live' NOT NULL",
                  json_pack("[s?]", owner), ret_ids, err);
}

static int note_failure(const char *id, int code, struct error *err)
{
    err_wrap(err, code,
             "the sandbox %s may still have a secret's earlier value; the server keeps trying, or "
             "you can kill it",
             id);
    telemetry_trouble(id, err->text);
    has_work = true;
    return -EIO;
}

void rotation_catch_up(struct record *record)
{
    struct error err;

    int r = keyrings_update(record, &err);
    if (r < 0)
        note_failure(record->id, r, &err);
}

void rotation_take_over(struct record *record)
{
    struct error err;

    if (!*record->seed)
        return;
    /* A node's table starts empty. If it stays so, the sandbox loses its stored values for now. */
    if (keyrings_uses(record, NULL) && storage->refresh_secrets(record->owner, &err) < 0)
        telemetry_trouble(record->id, err.text);
    rotation_catch_up(record);
}

/* It waits for the sandbox only if that has something to learn. */
static int update(const char *id, const char *reference, struct error *err)
{
    AUTO_RECORD(seen);
    AUTO_HOLD(hold);

    int r = storage_load_own(id, &seen, err);
    if (r < 0)
        return r;
    if (reference ? !keyrings_uses(&seen, reference) : keyrings_is_current(&seen))
        return 0;
    r = hold_take(&hold, id, err);
    if (r < 0)
        return r;
    return keyrings_update(&hold.record, err);
}

/* Goes on past a failure. The first pass leaves out the sandboxes that are busy, as with a pause,
 * so that they delay no other. Without a `reference` nobody awaits the answer, so those that are
 * still busy in the second pass are left for the next turn. */
static int update_all(const json_t *ids, const char *reference, struct error *err)
{
    json_auto_t *queue = json_copy((json_t *)ids);
    int result = 0;

    for (size_t i = 0; i < json_array_size(queue); i++) {
        const char *id = json_text_at(queue, i);
        struct error problem;

        bool is_busy = hold_is_taken(id);
        if (is_busy && i < json_array_size(ids)) {
            json_array_append(queue, json_array_get(queue, i));
            continue;
        }
        if (is_busy && !reference) {
            has_work = true;
            continue;
        }
        int r = update(id, reference, &problem);
        if (r < 0) {
            result = note_failure(id, r, &problem);
            *err = problem;
        }
    }
    return result;
}

int rotation_spread(const struct stored_secret *secret, struct error *err)
{
    json_auto_t *ids = NULL;

    live_runs_refresh_secrets(secret->owner);
    int r = list_sandboxes(secret->owner, &ids, err);
    if (r < 0) {
        has_work = true;
        return r;
    }
    return update_all(ids, secret->reference, err);
}

static int refresh_owners(const json_t *ids, struct error *err)
{
    json_auto_t *done = json_object();

    for (size_t i = 0; i < json_array_size(ids); i++) {
        AUTO_RECORD(record);

        if (storage_load_own(json_string_value(json_array_get(ids, i)), &record, err) < 0 ||
            json_object_get(done, record.owner) || !keyrings_uses(&record, NULL))
            continue;
        int r = storage->refresh_secrets(record.owner, err);
        if (r < 0)
            return r;
        json_object_set_new(done, record.owner, json_true());
    }
    return 0;
}

static void follow_store(const json_t *ids, uint64_t *confirmed_ms)
{
    struct error err;

    int r = refresh_owners(ids, &err);
    if (r == 0) {
        *confirmed_ms = clock_ms();
        return;
    }
    bool is_too_old = clock_ms() > *confirmed_ms + TRUSTED_MS;
    err_wrap(&err, r, "%s",
             is_too_old ? "stored secrets are withheld until the store answers"
                        : "check for rotated and revoked secrets");
    telemetry_trouble(NULL, err.text);
    if (is_too_old && remote_secrets_forget_all(&err) < 0)
        telemetry_trouble(NULL, err.text);
}

void *rotation_watch(void *unused)
{
    uint64_t confirmed_ms = clock_ms();

    for (;; sleep(WATCH_EVERY_S)) {
        json_auto_t *ids = NULL;
        struct error err;

        if (!atomic_exchange(&has_work, false) && !storage->is_shared)
            continue;
        if (list_sandboxes(NULL, &ids, &err) < 0) {
            telemetry_trouble(NULL, err.text);
            has_work = true;
            continue;
        }
        if (storage->is_shared)
            follow_store(ids, &confirmed_ms);
        update_all(ids, NULL, &err); /* which logs its failures */
    }
    return unused;
}
