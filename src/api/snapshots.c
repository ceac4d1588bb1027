#include "api/snapshots.h"

#include "api/fields.h"
#include "api/template_routes.h"
#include "api/templates.h"
#include "api/views.h"
#include "base/clock.h"
#include "state/admission.h"
#include "state/db.h"
#include "state/ended.h"
#include "state/lifecycle.h"
#include "state/saved_state.h"
#include "state/telemetry.h"

#define HOLD_TRIES 3

static void drop_default_tag(char *name)
{
    char *tag = strchr(name, ':');

    if (tag && str_equal(tag, ":default"))
        *tag = '\0';
}

/* The operator also gets another owner's, if only one has that name. */
static int find(const struct client *client, const char *name, struct record *snapshot,
                struct error *err)
{
    int r = storage->load_snapshot(client->owner, name, snapshot, err);

    if (r < 0 || record_exists(snapshot) || !client->sees_all)
        return r;
    return db_get_record("SELECT doc FROM all_snapshots WHERE id = ? "
                         "GROUP BY id HAVING count(*) = 1",
                         json_pack("[s]", name), snapshot, err);
}

/* The command line builds templates without asking the server, so one can get a snapshot's name.
 * The name then means the newer of the two. */
static int find_for_create(const struct client *client, const char *name, struct record *snapshot,
                           struct error *err)
{
    AUTO_FREE char *plain = strdup(name);
    int64_t named_ms = 0;

    if (!plain)
        return err_set(err, -ENOMEM, "out of memory");
    drop_default_tag(plain);
    if (storage->is_shared &&
        templates_is_reserved(plain)) /* so the usual create need not ask the store */
        return 0;
    int r = find(client, plain, snapshot, err);
    if (r < 0 || !record_exists(snapshot))
        return r;
    r = templates_find_own(client, plain, &named_ms, err);
    if (r < 0)
        return r;
    if (r > 0 && named_ms >= snapshot->started_ms)
        record_done(snapshot);
    return 0;
}

static int check_name(const struct client *client, const char *name, struct error *err)
{
    struct error ignored;
    int64_t named_ms = 0;

    if (!is_plain_name(name))
        return err_set(err, -EINVAL,
                       "a snapshot's name has up to %d lower-case letters, digits, - and _",
                       OWNER_MAX);
    int r = templates_find_own(client, name, &named_ms, err);
    if (r > 0 || templates_is_reserved(name) ||
        template_date(&this_host.home, name, &named_ms, &ignored) == 0)
        return err_set(err, -EINVAL, "'%s' is a template's name; choose another for the snapshot",
                       name);
    return r;
}

static int find_for_rollback(const struct client *client, const char *owner,
                             struct record *snapshot, struct error *err)
{
    const char *name = json_get_text(client->body, "snapshotID", NULL);

    if (name)
        return storage->load_snapshot(owner, name, snapshot, err);
    int r = storage->refresh(STORAGE_SNAPSHOTS, err);
    if (r < 0)
        return r;
    return db_get_record("SELECT doc FROM all_snapshots WHERE owner = ? AND doc ->> 'source' = ? "
                         "ORDER BY doc ->> 'started_ms' DESC",
                         json_pack("[s, s]", owner, client->id), snapshot, err);
}

typedef int (*find_fn)(const struct client *, const char *, struct record *, struct error *);

/* One that is replaced or deleted just as it is found is looked for again. */
static int find_and_hold(const struct client *client, find_fn finder, const char *key,
                         struct record *snapshot, int *ret_fd, struct error *err)
{
    for (int tries = 0; tries < HOLD_TRIES; tries++) {
        int r = finder(client, key, snapshot, err);
        if (r < 0 || !record_exists(snapshot))
            return r;
        r = saved_hold_snapshot(snapshot, ret_fd, err);
        if (r != -ENOENT)
            return r;
    }
    return err_set(err, -EIO, "the snapshot's files are missing; put them back, or remove it");
}

int snapshots_hold(const struct client *client, const char *name, struct record *snapshot,
                   int *ret_fd, struct error *err)
{
    return find_and_hold(client, find_for_create, name, snapshot, ret_fd, err);
}

/* Holds the name of `snapshot`, and loads the one that has that name now. */
static int hold_name(struct hold *hold, const struct record *snapshot, struct error *err)
{
    char key[2 * OWNER_MAX + 2];

    snprintf(key, sizeof(key), "%s/%s", snapshot->owner, snapshot->name);
    hold_key(hold, key);
    return storage->load_snapshot(snapshot->owner, snapshot->name, &hold->record, err);
}

/* It replaces any of the same name, whose files go only once the new one is safe. */
static int store(struct record *snapshot, struct error *err)
{
    AUTO_HOLD(hold);
    const struct record *old = &hold.record;

    int r = hold_name(&hold, snapshot, err);
    if (r == 0)
        r = storage->put_snapshot(snapshot, err);
    if (r < 0) {
        saved_remove(snapshot);
        return r;
    }
    if (!record_exists(old))
        return 0;
    if (old->state != snapshot->state) { /* it is kept elsewhere, and so was not overwritten */
        r = storage->remove_snapshot(old, err);
        if (r < 0)
            return r;
    }
    saved_remove_snapshot(old);
    return 0;
}

static int capture(const struct client *client, const struct record *record,
                   struct record *snapshot, struct error *err)
{
    const char *name = json_get_text(client->body, "name", NULL);
    const json_t *asked = json_object_get(client->body, "memory");
    bool memory = asked ? json_is_true(asked) : lifecycle_saves_memory(record);
    int r;

    if (name) {
        r = check_name(client, name, err);
        if (r < 0)
            return r;
    }
    r = admission_check_saved(record->owner, err);
    if (r < 0)
        return r;
    r = lifecycle_capture(record, memory, true, snapshot, err);
    if (r < 0)
        return r;
    const struct record_saved saved = snapshot->saved;
    SET_TEXT(snapshot->name, name ?: saved.folder);
    SET_TEXT(snapshot->source, record->id);
    snapshot->is_named = name != NULL;
    record_forget_keyring(snapshot); /* whoever starts from it brings their own */
    snapshot->started_ms = clock_date_ms();
    return 0;
}

int snapshots_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"name", JSON_STRING}, {"memory", JSON_TRUE}, {0}};
    AUTO_RECORD(snapshot);
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = client_hold(client, &hold, err);
    if (r < 0)
        return r;
    r = capture(client, &hold.record, &snapshot, err);
    if (r < 0)
        return r;
    r = store(&snapshot, err);
    if (r < 0) /* if the store did not answer, it may have the snapshot all the same */
        return r == -ECOMM ? -EINPROGRESS : r;
    telemetry_event(EVENT_SNAPSHOTTED, &snapshot, NULL);
    return client_answer(client, 201, view_snapshot(&snapshot));
}

int snapshots_delete(struct client *client, struct error *err)
{
    AUTO_RECORD(found);
    AUTO_HOLD(hold);

    drop_default_tag(client->id);
    int r = find(client, client->id, &found, err);
    if (r < 0)
        return r;
    if (!record_exists(&found)) /* E2B has one route for both */
        return templates_delete(client, err);
    r = hold_name(&hold, &found, err);
    if (r < 0)
        return r;
    if (!record_exists(&hold.record))
        return err_set(err, -ENOENT, "the snapshot %s was not found", client->id);
    r = storage->remove_snapshot(&hold.record, err);
    if (r < 0)
        return r;
    saved_remove_snapshot(&hold.record);
    return client_answer(client, 204, NULL);
}

static int hold_even_if_ended(const struct client *client, struct hold *hold, struct error *err)
{
    int r = client_hold(client, hold, err);
    if (r != -ENOENT || record_exists(&hold->record))
        return r;
    r = ended_load(client->id, client_scope(client), &hold->record, err);
    if (r < 0)
        return r;
    if (!record_exists(&hold->record))
        return ended_refuse(client->id, client_scope(client), -ENOENT, err);
    return 0;
}

int snapshots_roll_back(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"snapshotID", JSON_STRING}, {0}};
    AUTO_CLOSE int snapshot_fd = -1;
    AUTO_RECORD(snapshot);
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    r = hold_even_if_ended(client, &hold, err);
    if (r < 0)
        return r;
    r = find_and_hold(client, find_for_rollback, hold.record.owner, &snapshot, &snapshot_fd, err);
    if (r < 0)
        return r;
    if (!record_exists(&snapshot)) {
        bool is_named = json_object_get(client->body, "snapshotID") != NULL;
        return err_set(err, -ENOENT, "%s snapshot was not found",
                       is_named ? "that" : "the sandbox's latest");
    }
    r = lifecycle_roll_back(&hold, &snapshot, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, view_handle(&hold.record));
}
